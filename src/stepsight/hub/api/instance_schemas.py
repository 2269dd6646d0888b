"""The request and reply schemas of an instance."""

from datetime import datetime
from typing import Annotated, Literal, cast

from pydantic import BaseModel, Field

from stepsight.hub.api.mount_editing import mount_view
from stepsight.hub.api.mount_schemas import MountRequests, MountView
from stepsight.hub.api.routing import RequestContext
from stepsight.hub.api.schemas import Link, SearchQuery, Seconds, Time, to_datetime, to_optional_datetime
from stepsight.hub.auth.access import may_manage
from stepsight.hub.config.schema import Config
from stepsight.hub.db import clock
from stepsight.hub.db.tables import Instance
from stepsight.hub.instances import lifecycle
from stepsight.hub.types import (
    ACTIVE,
    RUNNING_OR_STARTING,
    Gibibytes,
    Line,
    Name,
    ResourceType,
    Status,
    StrictModel,
    Text,
    Vcpus,
    Visibility,
)


class Free(StrictModel):
    type: Literal["free"]
    vcpus: Vcpus = 1
    memory_gib: Gibibytes = 2


class PayAsYouGo(StrictModel):
    type: Literal["pay_as_you_go"]
    instance_type: Name


class Quota(StrictModel):
    type: Literal["quota"]
    pool: Name
    vcpus: Vcpus = 1
    memory_gib: Gibibytes = 2
    priority: int = Field(1, ge=1, le=9, strict=True, description="1 is the lowest")


Resources = Annotated[Free | PayAsYouGo | Quota, Field(discriminator="type")]


class NetworkChoice(StrictModel):
    name: Name
    subnet: Name
    security_group: Name


class AutoStop(StrictModel):
    """The instance stops at whichever limit it reaches first."""

    at: Time | None = None
    after_seconds: Seconds | None = Field(None, description="Counted from each start")
    idle_seconds: Seconds | None = Field(None, description="Counted from when a person last used the dashboard")


class NewInstance(StrictModel):
    name: Name
    mounts: MountRequests
    resources: Resources = Free(type="free")
    region: Name | None = Field(None, description="By default that of its job, pool or network, or else the first")
    network: NetworkChoice | None = None
    auto_stop: AutoStop | None = None
    visibility: Visibility = "private"
    description: Text = ""


class InstanceChange(StrictModel):
    """Omitted fields are not changed. Null removes the network or the auto-stop."""

    mounts: MountRequests | None = None
    resources: Resources | None = None
    region: Name | None = None
    network: NetworkChoice | None = None
    auto_stop: AutoStop | None = None
    visibility: Visibility | None = None
    description: Text | None = None


class InstanceFilter(SearchQuery):
    status: Status | None = None
    owner: Line | None = None
    resources: ResourceType | None = None
    job: Line | None = None
    dataset: Line | None = None


class ResourcesView(BaseModel):
    type: ResourceType
    vcpus: float
    memory_gib: float
    instance_type: str | None
    price_per_hour: float | None = Field(description="The price being billed, or the price that a start would get")
    pool: str | None
    priority: int | None


class InstanceView(BaseModel):
    id: str
    name: str
    workspace: str
    description: str
    owner: str
    visibility: Visibility
    status: Status
    reason: str | None
    warning: str | None = Field(description="What the running dashboard cannot read")
    reminder: str | None = Field(description="Set while it costs money and has no auto-stop")
    url: str = Field(description="The dashboard's path, which answers only while it is running")
    link: Link
    running_seconds: int = Field(description="Since the last start; 0 unless running")
    created_at: datetime
    started_at: datetime | None
    stops_at: datetime | None
    region: str
    resources: ResourcesView
    network: NetworkChoice | None
    auto_stop: AutoStop
    mounts: list[MountView]
    jobs: list[str]
    datasets: list[str]
    can_manage: bool


def instance_view(context: RequestContext, instance: Instance) -> InstanceView:
    mounts = [mount_view(context, mount) for mount in instance.mounts]
    deadline = lifecycle.next_deadline(instance)
    running_for = clock.now() - instance.started_at if instance.status == "running" and instance.started_at else 0
    url = f"/w/{context.workspace.name}/{instance.name}/"
    # A stop time that passed while the instance was stopped does not apply to a later start.
    stop_at = instance.stop_at if instance.status in ACTIVE or (instance.stop_at or 0) > clock.now() else None
    return InstanceView.model_validate(
        {
            **{key: getattr(instance, key) for key in COPIED_FIELDS},
            "workspace": context.workspace.name,
            "owner": instance.owner.name,
            "reminder": _reminder(instance, context.config.currency),
            "url": url,
            "link": context.config.link(url),
            "running_seconds": max(int(running_for), 0),
            "created_at": to_datetime(instance.created_at),
            "started_at": to_optional_datetime(instance.started_at),
            "stops_at": deadline and to_datetime(deadline.at),
            "resources": _resources_view(context.config, instance),
            "network": network_of(instance),
            "auto_stop": AutoStop.model_construct(
                at=to_optional_datetime(stop_at),
                after_seconds=instance.stop_after_s,
                idle_seconds=instance.stop_idle_s,
            ),
            "mounts": mounts,
            "jobs": list(dict.fromkeys(mount.job for mount in mounts if mount.job)),
            "datasets": list(dict.fromkeys(mount.dataset for mount in mounts if mount.dataset)),
            "can_manage": may_manage(context, instance),
        }
    )


COPIED_FIELDS = ("id", "name", "description", "visibility", "status", "reason", "warning", "region")


def network_of(instance: Instance) -> NetworkChoice | None:
    if instance.network is None:
        return None
    return NetworkChoice(
        name=instance.network, subnet=str(instance.subnet), security_group=str(instance.security_group)
    )


def _reminder(instance: Instance, currency: str) -> str | None:
    will_stop = instance.stop_at or instance.stop_after_s or instance.stop_idle_s
    if instance.resource_type != "pay_as_you_go" or instance.status not in RUNNING_OR_STARTING or will_stop:
        return None
    return (
        f"It costs {instance.price_per_hour:.15g} {currency} an hour for as long as it runs. "
        "Stop it when you are done, or set auto-stop."
    )


def _resources_view(config: Config, instance: Instance) -> ResourcesView:
    """A running instance keeps its price and size. Any other shows the catalogue's current ones."""
    matching = (
        instance_type for instance_type in config.instance_types if instance_type.name == instance.instance_type
    )
    instance_type = None if instance.status in RUNNING_OR_STARTING else next(matching, None)
    size, price = (
        (instance_type.size, instance_type.price_per_hour)
        if instance_type
        else (instance.size, instance.price_per_hour)
    )
    return ResourcesView(
        type=cast(ResourceType, instance.resource_type),
        vcpus=size.vcpus,
        memory_gib=size.memory_gib,
        instance_type=instance.instance_type,
        price_per_hour=price,
        pool=instance.pool,
        priority=instance.priority,
    )
