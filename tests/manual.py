"""The examples of a page of the manual, to run them as they stand."""

import re
import shlex
import sys
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    """Each as a list of words, with its program taken from this environment."""
    lines = [shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines()]
    return [[str(Path(sys.executable).with_name(program)), *words] for program, *words in filter(None, lines)]
