from stepsight.cli.main import main

main()
