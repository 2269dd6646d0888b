"""Custom scalar layouts: charts that the training script asked for, each over several tags."""

from collections.abc import Iterable

import msgspec

from stepsight.runs.plugins import media
from stepsight.runs.plugins.fetching import fetch
from stepsight.runs.points import LAYOUTS, TagKey
from stepsight.runs.run import Run
from stepsight.wire.messages import parse, text


class Band(msgspec.Struct):
    value: str
    lower: str
    upper: str


class Chart(msgspec.Struct):
    title: str
    patterns: list[str]
    """Regular expressions; the chart has a line for each tag that one of them matches from its start."""
    bands: list[Band]


class Category(msgspec.Struct):
    title: str
    closed: bool
    charts: list[Chart]


def merged_layout(runs: Iterable[Run]) -> list[Category]:
    """The latest layout of each run; categories and charts with the same title count once."""
    categories: dict[str, Category] = {}
    for run in runs:
        for tag in run.tags(LAYOUTS):
            for data in fetch(run, run.attempts(TagKey(LAYOUTS, tag)).current[:, -1:]):
                for logged in parse("Layout", media.first_string(data)).categories:
                    title = text(logged.title)
                    charts = categories.setdefault(title, Category(title, logged.closed, [])).charts
                    known = {chart.title for chart in charts}
                    charts += [
                        Chart(
                            text(chart.title),
                            [text(pattern) for pattern in chart.multiline.patterns],
                            [Band(text(band.value), text(band.lower), text(band.upper)) for band in chart.margin.bands],
                        )
                        for chart in logged.charts
                        if text(chart.title) not in known
                    ]
    return list(categories.values())
