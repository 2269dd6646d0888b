"""`stepsight.diagnose`."""

import os

from stepsight.bottlenecks.summary import Summary
from stepsight.model.errors import StepsightError
from stepsight.model.report import Problem, Report
from stepsight.report.captures import Progress, Source, open_source, summarise_capture
from stepsight.storage.store import Mount, readable

LISTED_PROBLEMS = 20


def diagnose(path: str | os.PathLike[str]) -> Report:
    """Say why each capture under `path` is slow. `path` is a log folder at any depth, a capture or one file.

    Files that cannot be read are listed in `problems`. Raises StepsightError if nothing can be read.
    """
    report = report_on(open_source(path))
    if not report.profiles:
        raise nothing_readable(path, report.problems)
    return report


def report_on(source: Source, progress: Progress = lambda _path, _done: None) -> Report:
    summaries, problems = summarise_all(source, progress)
    return Report(
        profiles=[summary.profile for summary in summaries],
        findings=[finding for summary in summaries for finding in summary.findings],
        problems=problems,
        skipped_rules=[skipped for summary in summaries for skipped in summary.skipped_rules],
    )


def summarise_all(source: Source, progress: Progress) -> tuple[list[Summary], list[Problem]]:
    summaries, problems = [], list(source.problems)
    for capture in source.captures:
        run = Mount("", source.store).run_name(capture.folder)
        summary, unread = summarise_capture(source.store, capture, run, progress)
        summaries += [summary] if summary else []
        problems += unread
    return summaries, problems


def nothing_readable(path: str | os.PathLike[str], problems: list[Problem]) -> StepsightError:
    if not problems:
        return StepsightError(
            f"No profile under {readable(os.fspath(path))}: it has no *.xplane.pb file and no PyTorch trace. "
            "Capture one with `stepsight run train.py`."
        )
    messages = [problem.message for problem in problems[:LISTED_PROBLEMS]]
    if len(problems) > LISTED_PROBLEMS:
        messages.append(f"{len(problems) - LISTED_PROBLEMS} more files cannot be read.")
    return StepsightError("\n".join(messages))
