"""TensorBoard's hparams routes."""

from collections.abc import Callable

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from stepsight.board.routing import BadRequestError, RouteGroup, parse_query, read_body, reply
from stepsight.board.state import Dashboard
from stepsight.board.tensorboard.hparams_download import Format, table_response
from stepsight.board.tensorboard.hparams_experiment import Json, describe_experiment
from stepsight.board.tensorboard.hparams_groups import metric_run, session_groups
from stepsight.board.tensorboard.hparams_requests import EvalsRequest, ExperimentRequest, GroupsRequest, parse_request
from stepsight.board.tensorboard.routes import PLUGIN, catch_up, scalar_points
from stepsight.runs.plugins.hparams import hparams_of
from stepsight.runs.points import SCALARS

routes = RouteGroup(before=catch_up)


class GetArguments(msgspec.Struct):
    request: str


class DownloadQuery(msgspec.Struct, rename="camel"):
    format: Format
    columns_visibility: str


HparamsHandler = Callable[[Dashboard, str | bytes, Request], object]


def _route(name: str) -> Callable[[HparamsHandler], HparamsHandler]:
    """The message is a POST's body, or a GET's `request` argument."""

    def register(answer: HparamsHandler) -> HparamsHandler:
        @routes.get(f"{PLUGIN}/hparams/{name}")
        @routes.post(f"{PLUGIN}/hparams/{name}")
        async def handle(board: Dashboard, request: Request) -> object:
            message = (
                await read_body(request) if request.method == "POST" else parse_query(request, GetArguments).request
            )
            return await run_in_threadpool(lambda: reply(answer(board, message, request)))

        return answer

    return register


@_route("experiment")
def experiment(board: Dashboard, message: str | bytes, _: Request) -> object:
    return _experiment(board, parse_request(message, ExperimentRequest))


@_route("session_groups")
def groups(board: Dashboard, message: str | bytes, _: Request) -> object:
    return session_groups(board, parse_request(message, GroupsRequest))


@_route("metric_evals")
def metric_evals(board: Dashboard, message: str | bytes, _: Request) -> object:
    parsed = parse_request(message, EvalsRequest)
    run = metric_run(parsed.session_name, parsed.metric_name)
    return scalar_points(board.points(SCALARS, run, parsed.metric_name.tag)[1])


@_route("download_data")
def download_data(board: Dashboard, message: str | bytes, request: Request) -> object:
    parsed, query = parse_request(message, GroupsRequest), parse_query(request, DownloadQuery)
    try:
        visible = msgspec.json.decode(query.columns_visibility, type=list[bool], strict=False)
    except msgspec.DecodeError:
        raise BadRequestError("columnsVisibility must be a JSON list with true or false for each column.") from None
    described = _experiment(board, ExperimentRequest(include_metrics=parsed.include_metrics))
    return table_response(described, session_groups(board, parsed)["sessionGroups"], visible, query.format)


def _experiment(board: Dashboard, parsed: ExperimentRequest) -> Json:
    runs = sorted(board.runs, key=lambda run: run.name)
    described = describe_experiment(runs, hparams_of(runs))
    return described | {
        "hparamInfos": described["hparamInfos"][: parsed.hparams_limit or None],
        "metricInfos": described["metricInfos"] if parsed.include_metrics else [],
    }
