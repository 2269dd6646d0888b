"""An instance as requests give it and replies show it."""

from datetime import datetime
from typing import Annotated, Literal, cast

from pydantic import BaseModel, Field

from stepsight.hub.api.mount_editing import mount_view
from stepsight.hub.api.mount_schemas import Mounts, MountView
from stepsight.hub.api.routing import Call
from stepsight.hub.api.schemas import Link, Search, Seconds, Time, moment, moment_or_none
from stepsight.hub.auth.access import may_manage
from stepsight.hub.config.schema import Config
from stepsight.hub.db import clock
from stepsight.hub.db.tables import Instance
from stepsight.hub.instances import lifecycle
from stepsight.hub.types import (
    ACTIVE,
    WANTED,
    Gibibytes,
    Line,
    Name,
    ResourceType,
    Status,
    Strict,
    Text,
    Vcpus,
    Visibility,
)


class Free(Strict):
    type: Literal["free"]
    vcpus: Vcpus = 1
    memory_gib: Gibibytes = 2


class PayAsYouGo(Strict):
    type: Literal["pay_as_you_go"]
    instance_type: Name


class Quota(Strict):
    type: Literal["quota"]
    pool: Name
    vcpus: Vcpus = 1
    memory_gib: Gibibytes = 2
    priority: int = Field(1, ge=1, le=9, strict=True, description="1 is the lowest")


Resources = Annotated[Free | PayAsYouGo | Quota, Field(discriminator="type")]


class NetworkChoice(Strict):
    name: Name
    subnet: Name
    security_group: Name


class AutoStop(Strict):
    """Whichever comes first."""

    at: Time | None = None
    after_seconds: Seconds | None = Field(None, description="Counted from each start")
    idle_seconds: Seconds | None = Field(None, description="Counted from when a person last used the dashboard")


class NewInstance(Strict):
    name: Name
    mounts: Mounts
    resources: Resources = Free(type="free")
    region: Name | None = Field(None, description="By default that of its job, pool or network, or else the first")
    network: NetworkChoice | None = None
    auto_stop: AutoStop | None = None
    visibility: Visibility = "private"
    description: Text = ""


class InstanceChange(Strict):
    """What is left out stays. Null removes the network, or the auto-stop."""

    mounts: Mounts | None = None
    resources: Resources | None = None
    region: Name | None = None
    network: NetworkChoice | None = None
    auto_stop: AutoStop | None = None
    visibility: Visibility | None = None
    description: Text | None = None


class InstanceFilter(Search):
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
    price_per_hour: float | None = Field(description="What it is billed; unless it runs, what a start would be")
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
    url: str = Field(description="It answers there only while running")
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


def instance_view(call: Call, instance: Instance) -> InstanceView:
    mounts = [mount_view(call, mount) for mount in instance.mounts]
    deadline = lifecycle.next_deadline(instance)
    running_for = clock.now() - instance.started_at if instance.status == "running" and instance.started_at else 0
    url = f"/w/{call.workspace.name}/{instance.name}/"
    # A time that passed while it was stopped binds no later start.
    stop_at = instance.stop_at if instance.status in ACTIVE or (instance.stop_at or 0) > clock.now() else None
    return InstanceView.model_validate(
        {
            **{key: getattr(instance, key) for key in COPIED},
            "workspace": call.workspace.name,
            "owner": instance.owner.name,
            "reminder": _reminder(instance, call.config.currency),
            "url": url,
            "link": call.config.link(url),
            "running_seconds": max(int(running_for), 0),
            "created_at": moment(instance.created_at),
            "started_at": moment_or_none(instance.started_at),
            "stops_at": deadline and moment(deadline.at),
            "resources": _resources_view(call.config, instance),
            "network": network_of(instance),
            "auto_stop": AutoStop.model_construct(
                at=moment_or_none(stop_at),
                after_seconds=instance.stop_after_s,
                idle_seconds=instance.stop_idle_s,
            ),
            "mounts": mounts,
            "jobs": list(dict.fromkeys(mount.job for mount in mounts if mount.job)),
            "datasets": list(dict.fromkeys(mount.dataset for mount in mounts if mount.dataset)),
            "can_manage": may_manage(call, instance),
        }
    )


COPIED = ("id", "name", "description", "visibility", "status", "reason", "warning", "region")


def network_of(instance: Instance) -> NetworkChoice | None:
    if instance.network is None:
        return None
    return NetworkChoice(
        name=instance.network, subnet=str(instance.subnet), security_group=str(instance.security_group)
    )


def _reminder(instance: Instance, currency: str) -> str | None:
    will_stop = instance.stop_at or instance.stop_after_s or instance.stop_idle_s
    if instance.resource_type != "pay_as_you_go" or instance.status not in WANTED or will_stop:
        return None
    return (
        f"It costs {instance.price_per_hour:.15g} {currency} an hour for as long as it runs. "
        "Stop it when you are done, or set auto-stop."
    )


def _resources_view(config: Config, instance: Instance) -> ResourcesView:
    """A start takes the catalogue's price and size, which then hold until the stop."""
    offers = (offer for offer in config.instance_types if offer.name == instance.instance_type)
    offer = None if instance.status in WANTED else next(offers, None)
    size, price = (offer.size, offer.price_per_hour) if offer else (instance.size, instance.price_per_hour)
    return ResourcesView(
        type=cast(ResourceType, instance.resource_type),
        vcpus=size.vcpus,
        memory_gib=size.memory_gib,
        instance_type=instance.instance_type,
        price_per_hour=price,
        pool=instance.pool,
        priority=instance.priority,
    )
