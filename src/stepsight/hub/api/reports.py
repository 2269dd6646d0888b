"""Usage reports and the audit log."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, select, true

from stepsight.hub.api.routing import ApiRoutes, RequestContext
from stepsight.hub.api.schemas import Page, PageQuery, Time, paginate, to_datetime
from stepsight.hub.auth.access import Permission
from stepsight.hub.db import clock
from stepsight.hub.db.tables import AuditEvent, Usage
from stepsight.hub.errors import HubError
from stepsight.hub.instances import metering
from stepsight.hub.types import Line, ResourceType, Size, StrictModel

routes = ApiRoutes("reports")


class Period(StrictModel):
    since: Time | None = Field(None, description="By default the start of the month, in UTC")
    until: Time | None = Field(None, description="By default now")


class UsageLine(BaseModel):
    workspace: str
    instance: str
    instance_id: str
    owner: str
    resources: ResourceType
    plan: str | None = Field(description="The instance type or the pool")
    vcpus: float
    memory_gib: float
    price_per_hour: float
    seconds: float
    cost: float


class UsageReport(BaseModel):
    since: datetime
    until: datetime
    currency: str
    seconds: float
    cost: float
    items: list[UsageLine]


class AuditFilter(PageQuery):
    actor: Line | None = None
    action: Line | None = None
    target: Line | None = None


class AuditView(BaseModel):
    at: datetime
    actor: str | None = Field(description="Null for the hub itself, or someone not signed in")
    address: str | None
    action: str
    workspace: str | None
    target: str
    outcome: str
    detail: str


@routes.get("/workspaces/{workspace}/usage", Permission.MEMBER)
def get_workspace_usage(context: RequestContext, period: Annotated[Period, Query()]) -> UsageReport:
    """An owner sees everyone's usage. Other members see only their own."""
    whose = true() if context.role == "owner" else Usage.owner == context.user.name
    return _usage(context, (Usage.workspace_id == context.workspace.id) & whose, period)


@routes.get("/usage", Permission.ADMIN)
def get_usage(context: RequestContext, period: Annotated[Period, Query()]) -> UsageReport:
    return _usage(context, true(), period)


@routes.get("/workspaces/{workspace}/audit", Permission.OWNER)
def list_workspace_audit(context: RequestContext, query: Annotated[AuditFilter, Query()]) -> Page[AuditView]:
    return _audit(context, AuditEvent.workspace_id == context.workspace.id, query)


@routes.get("/audit", Permission.ADMIN)
def list_audit(context: RequestContext, query: Annotated[AuditFilter, Query()]) -> Page[AuditView]:
    return _audit(context, true(), query)


def _usage(context: RequestContext, which: ColumnElement[bool], period: Period) -> UsageReport:
    until = period.until or to_datetime(clock.now())
    since = period.since or until.astimezone(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    if since > until:
        raise HubError("The period ends before it starts.")
    items = []
    for row in metering.totals(context.session, which, since.timestamp(), until.timestamp()):
        size = Size(row.millicpus, row.memory_mib)
        names = {key: getattr(row, key) for key in ("workspace", "instance", "instance_id", "owner", "plan")}
        items.append(
            UsageLine(
                **names,
                resources=row.resource_type,
                vcpus=size.vcpus,
                memory_gib=size.memory_gib,
                price_per_hour=row.price_per_hour,
                seconds=round(row.seconds, 3),
                cost=round(row.seconds * row.price_per_hour / 3600, 6),
            )
        )
    seconds, cost = round(sum(item.seconds for item in items), 3), round(sum(item.cost for item in items), 6)
    return UsageReport(
        since=since, until=until, currency=context.config.currency, seconds=seconds, cost=cost, items=items
    )


def _audit(context: RequestContext, which: ColumnElement[bool], query: AuditFilter) -> Page[AuditView]:
    wanted = query.model_dump(include={"actor", "action", "target"}, exclude_none=True)
    events = select(AuditEvent).where(which).filter_by(**wanted).order_by(AuditEvent.id.desc())
    return paginate(context.session, events, query, _audit_view)


def _audit_view(event: AuditEvent) -> AuditView:
    return AuditView.model_validate(
        {key: getattr(event, key) for key in AuditView.model_fields} | {"at": to_datetime(event.at)}
    )
