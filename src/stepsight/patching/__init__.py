"""The one way in which Stepsight patches a framework. It keeps our failures from reaching the user's program."""
