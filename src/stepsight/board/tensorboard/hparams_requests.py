"""The requests of TensorBoard's hparams routes: the JSON forms of tensorboard/plugins/hparams/api.proto."""

import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from stepsight.board.routing import BadRequestError
from stepsight.runs.points import HparamValue

Count = Annotated[int, msgspec.Meta(ge=0)]
Bound = float | Literal["Infinity", "-Infinity"]


class Message(msgspec.Struct, rename="camel", forbid_unknown_fields=True, frozen=True):
    pass


class MetricName(Message, frozen=True):
    group: str = ""
    tag: str = ""


class ValueInterval(Message, frozen=True):
    min_value: Bound = 0
    max_value: Bound = 0


class Column(Message, frozen=True):
    metric: MetricName | None = None
    hparam: str | None = None
    order: str | int = 0
    missing_values_first: bool = False
    filter_regexp: Annotated[str, msgspec.Meta(max_length=1000)] | None = None
    filter_interval: ValueInterval | None = None
    filter_discrete: list[HparamValue] | None = None
    exclude_missing_values: bool = False
    include_in_result: bool | None = None


class ExperimentRequest(Message, frozen=True):
    experiment_name: str = ""
    include_metrics: bool = True
    hparams_limit: Count = 0


class GroupsRequest(Message, frozen=True):
    experiment_name: str = ""
    allowed_statuses: list[str | int] = []
    col_params: Annotated[list[Column], msgspec.Meta(max_length=10_000)] = []
    aggregation_type: str | int = 0
    aggregation_metric: MetricName = MetricName()
    start_index: Count = 0
    slice_size: Count = 0
    include_metrics: bool = True


class EvalsRequest(Message, frozen=True):
    experiment_name: str = ""
    session_name: str = ""
    metric_name: MetricName = MetricName()


RequestType = TypeVar("RequestType", bound=Message)


def parse_request(body: str | bytes, kind: type[RequestType]) -> RequestType:
    try:
        return msgspec.convert(_camel_case(msgspec.json.decode(body)), kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadRequestError(f"Bad request: {error}.") from None


def parse_enum(names: tuple[str, ...], given: str | int) -> str:
    if given not in (*names, *range(len(names))):
        raise BadRequestError(f"{given!r} is not one of {', '.join(names)}.")
    return given if isinstance(given, str) else names[given]


def _camel_case(value: Any) -> Any:
    """Protobuf's JSON also takes `slice_size` for `sliceSize`, and null for a default."""
    if isinstance(value, dict):
        renamed = ((re.sub("_(.)", lambda match: match[1].upper(), name), inner) for name, inner in value.items())
        return {name: _camel_case(inner) for name, inner in renamed if inner is not None}
    return [_camel_case(inner) for inner in value] if isinstance(value, list) else value
