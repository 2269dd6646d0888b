"""The session groups of TensorBoard's hparams routes, aggregated, filtered and sorted the way TensorBoard does."""

import math
import re
import time
from collections.abc import Callable, Mapping

from stepsight.board.routing import BadRequestError
from stepsight.board.state import Dashboard
from stepsight.board.tensorboard.hparams_experiment import Json, describe_experiment, enum_name, fits_json
from stepsight.board.tensorboard.hparams_requests import Column, GroupsRequest, MetricName, parse_enum
from stepsight.runs.json_numbers import json_number
from stepsight.runs.plugins.hparams import HparamsSession, hparams_of
from stepsight.runs.points import SCALARS, HparamValue, TagKey
from stepsight.runs.run import Run

MATCHING_S, MAX_REPEATS = 2.0, 100_000
STATUSES = ("STATUS_UNKNOWN", "STATUS_SUCCESS", "STATUS_FAILURE", "STATUS_RUNNING")
ORDERS = ("ORDER_UNSPECIFIED", "ORDER_ASC", "ORDER_DESC")
AGGREGATIONS = ("AGGREGATION_UNSET", "AGGREGATION_AVG", "AGGREGATION_MEDIAN", "AGGREGATION_MIN", "AGGREGATION_MAX")


def session_groups(board: Dashboard, request: GroupsRequest) -> Json:
    runs = {run.name: run for run in sorted(board.runs, key=lambda run: run.name)}
    logged = hparams_of(runs.values())
    infos = describe_experiment(runs.values(), logged)["metricInfos"] if request.include_metrics else []
    metrics = [MetricName(**info["name"]) for info in infos]
    allowed = {parse_enum(STATUSES, status) for status in request.allowed_statuses}
    by_name: dict[str, Json] = {}
    for name, found in logged.items():
        if found.session and (session := _session(name, found.session, runs, metrics))["status"] in allowed:
            group_name = found.session.group or name
            hparams = {name: value for name, value in found.values.items() if fits_json(value)}
            new = {"name": group_name, "hparams": hparams, "sessions": [], "monitorUrl": session["monitorUrl"]}
            by_name.setdefault(group_name, new)["sessions"].append(session)
    groups = [by_name[name] for name in sorted(by_name)]
    for group in groups:
        group["metricValues"] = _aggregate(group["sessions"], request)
    for column in reversed(request.col_params):
        groups = _in_order(_filtered(groups, column), column)
    if any(column.include_in_result is not None for column in request.col_params):
        wanted = {column.hparam for column in request.col_params if column.include_in_result is not False}
        for group in groups:
            group["hparams"] = {name: value for name, value in group["hparams"].items() if name in wanted}
    return {"sessionGroups": groups[request.start_index :][: request.slice_size], "totalSize": len(groups)}


def metric_run(session: str, metric: MetricName) -> str:
    return "/".join(part for part in (session, metric.group) if part not in ("", ".")) or "."


def _session(name: str, logged: HparamsSession, runs: Mapping[str, Run], metrics: list[MetricName]) -> Json:
    values = []
    for metric in metrics:
        run = runs.get(metric_run(name, metric))
        if run and TagKey(SCALARS, metric.tag) in run.keys and len(series := run.series(metric.tag)):
            last = (float(series.values[-1]), int(series.steps[-1]), float(series.wall_times[-1]))
            values.append(_metric_value(metric, *last))
    return {
        "name": name,
        "startTimeSecs": json_number(logged.start_time),
        "endTimeSecs": json_number(logged.end_time),
        "status": enum_name(STATUSES, logged.status),
        "modelUri": logged.model_uri,
        "metricValues": values,
        "monitorUrl": logged.monitor_url,
    }


def _metric_value(name: MetricName, value: float, step: int, wall_time: float) -> Json:
    return {"name": name, "value": json_number(value), "trainingStep": step, "wallTimeSecs": json_number(wall_time)}


def _aggregate(sessions: list[Json], request: GroupsRequest) -> list[Json]:
    """The mean of each metric, or the metrics of the session with the lowest, median or highest value of one."""
    kind = parse_enum(AGGREGATIONS, request.aggregation_type)
    if kind in AGGREGATIONS[:2]:
        by_metric: dict[MetricName, list[Json]] = {}
        for value in (value for session in sessions for value in session["metricValues"]):
            by_metric.setdefault(value["name"], []).append(value)
        return [
            _metric_value(
                name,
                sum(float(value["value"]) for value in values) / len(values),
                sum(value["trainingStep"] for value in values) // len(values),
                sum(float(value["wallTimeSecs"]) for value in values) / len(values),
            )
            for name, values in by_metric.items()
        ]
    column = Column(metric=request.aggregation_metric, order="ORDER_DESC" if kind == "AGGREGATION_MAX" else "ORDER_ASC")
    ranked = _in_order([session for session in sessions if _is_comparable(_value(session, column))], column)
    return list(ranked[(len(ranked) - 1) // 2 if kind == "AGGREGATION_MEDIAN" else 0]["metricValues"]) if ranked else []


def _value(item: Json, column: Column) -> HparamValue | None:
    if column.metric is not None:
        return next((float(one["value"]) for one in item["metricValues"] if one["name"] == column.metric), None)
    if column.hparam is None:
        raise BadRequestError("Each of colParams needs a `metric` or an `hparam`.")
    value: HparamValue | None = item["hparams"].get(column.hparam)
    return value


def _is_comparable(value: HparamValue | None) -> bool:
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def _matcher(expression: str) -> Callable[[str], bool]:
    """Uses `regex` for its timeout. A pattern can backtrack for ever, and `re` would block all other requests."""
    import regex

    try:
        re.compile(expression)
        # `regex` unrolls counted repeats, so a few nested ones could fill the memory.
        if math.prod(int(count) + 1 for count in re.findall(r"\{(\d+)", expression)) > MAX_REPEATS:
            raise BadRequestError(f"filterRegexp's repeat counts multiply to more than {MAX_REPEATS:,}.")
        pattern = regex.compile(expression)
    except (re.error, regex.error, OverflowError, RecursionError) as error:
        raise BadRequestError(f"filterRegexp is not a valid regular expression: {error}.") from None
    deadline = time.monotonic() + MATCHING_S

    def matches(value: str) -> bool:
        try:
            return bool(pattern.search(value, concurrent=True, timeout=max(deadline - time.monotonic(), 0.001)))
        except TimeoutError:
            raise BadRequestError(f"filterRegexp took more than {MATCHING_S:g} s to match. Simplify it.") from None

    return matches


def _filtered(groups: list[Json], column: Column) -> list[Json]:
    matches = None if column.filter_regexp is None else _matcher(column.filter_regexp)

    def passes(value: HparamValue | None) -> bool:
        if value is None:
            return not column.exclude_missing_values
        if matches:
            if not isinstance(value, str):
                raise BadRequestError(f"filterRegexp needs text, and a run has the value {value!r}.")
            return matches(value)
        if interval := column.filter_interval:
            if isinstance(value, str):
                raise BadRequestError(f"filterInterval needs numbers, and a run has the value {value!r}.")
            return float(interval.min_value) <= value <= float(interval.max_value)
        return column.filter_discrete is None or value in column.filter_discrete

    return [group for group in groups if passes(_value(group, column))]


def _in_order(items: list[Json], column: Column) -> list[Json]:
    """NaN sorts with the missing values, and text sorts after numbers."""
    if (order := parse_enum(ORDERS, column.order)) == "ORDER_UNSPECIFIED":
        return items
    valued = [(_value(item, column), item) for item in items]
    missing = [item for value, item in valued if not _is_comparable(value)]
    present = [pair for pair in valued if _is_comparable(pair[0])]
    present.sort(key=lambda pair: (isinstance(pair[0], str), pair[0]), reverse=order == "ORDER_DESC")
    ranked = [item for _, item in present]
    return missing + ranked if column.missing_values_first else ranked + missing
