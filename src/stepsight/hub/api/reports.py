"""What was used, and who did what."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, select, true

from stepsight.hub.api.routing import Call, RouteGroup
from stepsight.hub.api.schemas import Page, Paging, Time, moment, paged
from stepsight.hub.auth.access import Need
from stepsight.hub.db import clock
from stepsight.hub.db.tables import AuditEvent, Usage
from stepsight.hub.errors import HubError
from stepsight.hub.instances import metering
from stepsight.hub.types import Line, ResourceType, Size, Strict

routes = RouteGroup("reports")


class Period(Strict):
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


class AuditFilter(Paging):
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


@routes.get("/workspaces/{workspace}/usage", Need.MEMBER)
def get_workspace_usage(call: Call, period: Annotated[Period, Query()]) -> UsageReport:
    """An owner sees everyone's; others see their own."""
    whose = true() if call.role == "owner" else Usage.owner == call.user.name
    return _usage(call, (Usage.workspace_id == call.workspace.id) & whose, period)


@routes.get("/usage", Need.ADMIN)
def get_usage(call: Call, period: Annotated[Period, Query()]) -> UsageReport:
    return _usage(call, true(), period)


@routes.get("/workspaces/{workspace}/audit", Need.OWNER)
def list_workspace_audit(call: Call, query: Annotated[AuditFilter, Query()]) -> Page[AuditView]:
    return _audit(call, AuditEvent.workspace_id == call.workspace.id, query)


@routes.get("/audit", Need.ADMIN)
def list_audit(call: Call, query: Annotated[AuditFilter, Query()]) -> Page[AuditView]:
    return _audit(call, true(), query)


def _usage(call: Call, which: ColumnElement[bool], period: Period) -> UsageReport:
    until = period.until or moment(clock.now())
    since = period.since or until.astimezone(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    if since > until:
        raise HubError("The period ends before it starts.")
    items = []
    for row in metering.totals(call.session, which, since.timestamp(), until.timestamp()):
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
    return UsageReport(since=since, until=until, currency=call.config.currency, seconds=seconds, cost=cost, items=items)


def _audit(call: Call, which: ColumnElement[bool], query: AuditFilter) -> Page[AuditView]:
    wanted = query.model_dump(include={"actor", "action", "target"}, exclude_none=True)
    events = select(AuditEvent).where(which).filter_by(**wanted).order_by(AuditEvent.id.desc())
    return paged(call.session, events, query, _audit_view)


def _audit_view(event: AuditEvent) -> AuditView:
    return AuditView.model_validate(
        {key: getattr(event, key) for key in AuditView.model_fields} | {"at": moment(event.at)}
    )
