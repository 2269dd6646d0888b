"""`stepsight demo`."""

import os
import shlex
import sys
import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stepsight.cli import terminal
from stepsight.model.errors import StepsightError, import_framework
from stepsight.model.text import printable

if TYPE_CHECKING:
    from rich.console import Console

EPOCHS = 3
# The warm-up reaches into the second epoch, so that any cache in the plan is full.
WARMUP, STEPS = 15, 8


@click.command("demo")
@click.option("--out", default="stepsight-demo", show_default=True, metavar="DIR", help="Where the two runs go.")
def command(out: str) -> None:
    """Profile a slow Keras model, and speed it up.

    Trains a small image classifier on JPEG files, says which stage of its pipeline is slow, optimises the pipeline,
    checks that the data is the same, and profiles it again.
    """
    from stepsight.capture.tracing.saving import checked_folder
    from stepsight.cli.show_difference import show_difference
    from stepsight.cli.show_report import show_report
    from stepsight.report.diagnosis import diagnose
    from stepsight.report.difference import diff_paths

    folder, console = checked_folder(out), terminal.console()
    _heading(console, "1. Train a Keras classifier on JPEG files, and capture a few steps")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import_framework("tensorflow", needed_for="The demo")
    from stepsight import data
    from stepsight.demo import training

    with tempfile.TemporaryDirectory(prefix="stepsight-demo-") as photos:
        files = training.write_photos(Path(photos))
        before = _train(training.make_model(), training.make_dataset(*files), folder / "before")
        _heading(console, "2. Diagnose")
        show_report(diagnose(before), console)

        _heading(console, "3. Optimise the pipeline, and check that its data is the same")
        plan = data.plan(training.make_dataset(*files), epochs=EPOCHS)
        click.echo(str(plan))
        comparison = data.compare(training.make_dataset(*files), plan.apply(), epochs=2)
        click.echo(f"\n{comparison}")
        if not comparison:
            raise StepsightError("The optimised pipeline yields different data. Please report this.")

        _heading(console, "4. Train and capture again, and compare")
        after = _train(training.make_model(), plan.apply(), folder / "after")
    show_difference(diff_paths(before, after, lambda _path, _done: None), console)
    _heading(console, "To see both runs in the dashboard, and their timelines under Profile:")
    click.echo(printable(f"  {shlex.join([_command_name(), '--logdir', out])}"))


def _heading(console: "Console", text: str) -> None:
    console.print(f"\n{text}", style="bold cyan")


def _command_name() -> str:
    """The command as the user typed it, which works whether or not the virtual environment is activated."""
    program = Path(sys.argv[0])
    is_here = program.name == "stepsight" and program.absolute().is_relative_to(Path.cwd())
    return str(program.absolute().relative_to(Path.cwd())) if is_here else "stepsight"


def _train(model: Any, dataset: Any, logdir: Path) -> Path:
    from stepsight.demo.metrics_logger import MetricsLogger
    from stepsight.keras import Profile

    profile = Profile(logdir, warmup=WARMUP, steps=STEPS)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="keras")
        model.fit(dataset, epochs=EPOCHS, shuffle=False, verbose=2, callbacks=[profile, MetricsLogger(logdir)])
    assert profile.capture
    return profile.capture.path
