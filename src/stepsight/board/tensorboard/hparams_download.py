"""The table of TensorBoard's `hparams/download_data`: a row for each session group."""

import csv
import io
import json
import math
from itertools import compress
from typing import Literal

from starlette.responses import Response

from stepsight.board.tensorboard.hparams_experiment import Json
from stepsight.board.tensorboard.hparams_requests import MetricName
from stepsight.runs.json_numbers import json_number
from stepsight.runs.points import HparamValue
from stepsight.runs.views.exporting import escape_formula

Format = Literal["json", "csv", "latex"]
Row = list[HparamValue | None]

LATEX_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "_%&#${}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
)


def table_response(experiment: Json, groups: list[Json], visible: list[bool], form: Format) -> Response:
    """The columns are the experiment's hyperparameters and then its metrics, filtered by `visible`."""
    hparams, metrics = experiment["hparamInfos"], experiment["metricInfos"]
    header: Row = [info["displayName"] or info["name"] for info in hparams]
    header += [info["displayName"] or info["name"]["tag"] for info in metrics]

    def row(group: Json) -> Row:
        values = {one["name"]: float(one["value"]) for one in group["metricValues"]}
        settings = [group["hparams"].get(info["name"], "") for info in hparams]
        return [*settings, *(values.get(MetricName(**info["name"])) for info in metrics)]

    rows = [list(compress(cells, visible)) for cells in (header, *map(row, groups))]
    if form == "json":
        spelled = [[json_number(cell) if isinstance(cell, float) else cell for cell in cells] for cells in rows]
        return Response(json.dumps({"header": spelled[0], "rows": spelled[1:]}), media_type="application/json")
    if form == "latex":
        return Response(_latex(rows), media_type="application/x-latex")
    table = io.StringIO()
    csv.writer(table).writerows(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in cells] for cells in rows
    )
    return Response(table.getvalue(), media_type="text/csv")


def _latex(rows: list[Row]) -> str:
    header, *body = (" & ".join(map(_latex_cell, cells)) + r" \\" for cells in rows)
    opening = [r"\begin{table}[tbp]", r"\begin{tabular}{" + "l" * len(rows[0]) + "}", rf"{header} \hline"]
    return "\n".join([*opening, *body, r"\hline", r"\end{tabular}", r"\end{table}", ""])


def _latex_cell(cell: HparamValue | None) -> str:
    if cell is None or isinstance(cell, str):
        return "-" if cell is None else cell.translate(LATEX_ESCAPES)
    if not math.isfinite(cell):
        return r"$\mathrm{NaN}$" if math.isnan(cell) else r"$+\infty$" if cell > 0 else r"$-\infty$"
    digits, _, power = f"{cell:.3g}".partition("e")
    return rf"${digits}\cdot 10^{{{int(power)}}}$" if power else f"${digits}$"
