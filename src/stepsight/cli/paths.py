"""A Click type for paths that expands `~`, which the shell does not do in `--out=~/x.csv`."""

from pathlib import Path
from typing import Any

import click

from stepsight.model.paths import expand_home


class LocalPath(click.Path):
    def __init__(self, *, dir_okay: bool = True) -> None:
        super().__init__(dir_okay=dir_okay, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(expand_home(value), param, ctx)
