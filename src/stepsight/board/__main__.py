"""`python -m stepsight.board FILE` runs a board from its Settings as JSON, which keeps secrets out of argv."""

import sys
from pathlib import Path

from stepsight.board.server import serve
from stepsight.board.settings import read_launch_file
from stepsight.model.errors import StepsightError
from stepsight.model.text import printable


def main() -> None:
    try:
        if len(sys.argv) != 2:
            raise StepsightError("Usage: python -m stepsight.board LAUNCH_FILE")
        serve(read_launch_file(Path(sys.argv[1])))
    except StepsightError as error:
        print(f"stepsight: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
