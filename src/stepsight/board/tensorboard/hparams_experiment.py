"""The Experiment message of TensorBoard's hparams routes (tensorboard/plugins/hparams/api.proto), as JSON."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from stepsight.runs.json_numbers import json_number
from stepsight.runs.plugins.hparams import RunHparams, hparam_value
from stepsight.runs.points import SCALARS, HparamValue
from stepsight.runs.run import Run
from stepsight.runs.views.trials import ancestors
from stepsight.wire.messages import text

DATA_TYPES = ("DATA_TYPE_UNSET", "DATA_TYPE_STRING", "DATA_TYPE_BOOL", "DATA_TYPE_FLOAT64")
DATASETS = ("DATASET_UNKNOWN", "DATASET_TRAINING", "DATASET_VALIDATION")

Json = dict[str, Any]


def describe_experiment(runs: Iterable[Run], logged: Mapping[str, RunHparams]) -> Json:
    """Uses the declared experiments, or else infers one from the sessions. PyTorch declares one for each session, so
    several declarations are merged.
    """
    declared = [experiment for found in logged.values() for experiment in found.experiments]
    sessions = {name: found.values for name, found in logged.items() if found.session is not None}
    if declared:
        hparams = {hparam.name: hparam for experiment in reversed(declared) for hparam in experiment.hparams}
        metrics = {(one.name.group, one.name.tag): one for experiment in declared for one in experiment.metrics}
        hparam_infos = [_declared_hparam(hparam) for hparam in hparams.values()]
        metric_infos = [
            _metric(text(group), text(tag), text(one.display_name), text(one.description), one.dataset)
            for (group, tag), one in metrics.items()
        ]
    else:
        values: dict[str, list[HparamValue]] = defaultdict(list)
        for name, value in (pair for session in sessions.values() for pair in session.items()):
            values[name].append(value)
        hparam_infos = [_observed_hparam(name, seen) for name, seen in values.items()]
        metric_infos = [_metric(group, tag) for tag, group in sorted(_metric_names(runs, sessions))] if values else []
    first = declared[0] if declared else None
    return {
        **{name: text(getattr(first, name, b"")) for name in ("name", "description", "user")},
        "timeCreatedSecs": json_number(first.created if first else 0.0),
        "hparamInfos": sorted(hparam_infos, key=lambda info: (not info["differs"], info["name"])),
        "metricInfos": metric_infos,
    }


def fits_json(value: HparamValue | None) -> bool:
    """A protobuf Value has no JSON form for non-finite numbers, so TensorBoard leaves them out."""
    return value is not None and (not isinstance(value, float) or math.isfinite(value))


def enum_name(names: tuple[str, ...], number: int) -> str:
    return names[number if 0 <= number < len(names) else 0]


def _declared_hparam(hparam: Any) -> Json:
    info = _hparam(text(hparam.name), enum_name(DATA_TYPES, hparam.type), hparam.differs)
    info |= {"displayName": text(hparam.display_name), "description": text(hparam.description)}
    if hparam.HasField("choices"):
        info["domainDiscrete"] = list(filter(fits_json, map(hparam_value, hparam.choices.values)))
    elif hparam.HasField("interval"):
        info["domainInterval"] = _interval(hparam.interval.low, hparam.interval.high)
    return info


def _observed_hparam(name: str, values: list[HparamValue]) -> Json:
    if all(isinstance(value, float) for value in values):
        numbers = {float(value) for value in values if not math.isnan(float(value))}
        domain = _interval(min(numbers, default=math.nan), max(numbers, default=math.nan))
        return _hparam(name, "DATA_TYPE_FLOAT64", len(set(map(repr, values))) > 1) | {"domainInterval": domain}
    if all(isinstance(value, bool) for value in values):
        return _hparam(name, "DATA_TYPE_BOOL", len(set(values)) > 1) | {"domainDiscrete": sorted(set(values))}
    texts = {value if isinstance(value, str) else json.dumps(value) for value in values if fits_json(value)}
    return _hparam(name, "DATA_TYPE_STRING", len(texts) > 1) | {"domainDiscrete": sorted(texts)}


def _hparam(name: str, data_type: str, differs: bool) -> Json:
    return {"name": name, "displayName": "", "description": "", "type": data_type, "differs": differs}


def _interval(low: float, high: float) -> Json:
    return {"minValue": json_number(low), "maxValue": json_number(high)}


def _metric(group: str, tag: str, display_name: str = "", description: str = "", dataset: int = 0) -> Json:
    return {
        "name": {"group": group, "tag": tag},
        "displayName": display_name,
        "description": description,
        "datasetType": enum_name(DATASETS, dataset),
    }


def _metric_names(runs: Iterable[Run], sessions: Mapping[str, object]) -> set[tuple[str, str]]:
    """Tags and groups. A group is the path from the nearest session down to the run."""
    names = set()
    for run in runs:
        session = next((name for name in (run.name, *ancestors(run.name)) if name in sessions), None)
        if session is not None:
            group = "" if session == run.name else run.name.removeprefix(f"{session}/")
            names |= {(tag, group) for tag in run.tags(SCALARS)}
    return names
