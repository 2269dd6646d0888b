"""Applies a request's fields to an instance's row."""

from stepsight.hub.api.instance_schemas import AutoStop, NetworkChoice, PayAsYouGo, Quota, Resources
from stepsight.hub.api.routing import RequestContext
from stepsight.hub.config.schema import pick
from stepsight.hub.db import clock
from stepsight.hub.db.tables import Instance
from stepsight.hub.errors import HubError
from stepsight.hub.instances import lifecycle
from stepsight.hub.types import RUNNING_OR_STARTING, Size


def set_resources(context: RequestContext, instance: Instance, resources: Resources) -> None:
    is_same_type = isinstance(resources, PayAsYouGo) and resources.instance_type == instance.instance_type
    if is_same_type and instance.status in RUNNING_OR_STARTING:
        return  # A running instance keeps the price and size that it started with.
    instance.resource_type = resources.type
    instance.instance_type = instance.price_per_hour = instance.pool = instance.priority = None
    if isinstance(resources, PayAsYouGo):
        instance_type = pick(context.config.instance_types, resources.instance_type, "instance type")
        instance.instance_type, instance.price_per_hour = instance_type.name, instance_type.price_per_hour
        lifecycle.resize(instance, instance_type.size)
        return
    lifecycle.resize(instance, Size.of(resources.vcpus, resources.memory_gib))
    if isinstance(resources, Quota):
        instance.pool, instance.priority = resources.pool, resources.priority


def set_network(instance: Instance, choice: NetworkChoice | None) -> None:
    chosen = (choice.name, choice.subnet, choice.security_group) if choice else (None, None, None)
    instance.network, instance.subnet, instance.security_group = chosen


def set_auto_stop(instance: Instance, auto_stop: AutoStop | None) -> None:
    auto_stop, now = auto_stop or AutoStop.model_validate({}), clock.now()
    stop_at = auto_stop.at.timestamp() if auto_stop.at else None
    # A client that changes another rule sends the saved time back, rounded to the millisecond. Accept that.
    if stop_at is not None and stop_at <= now and abs(stop_at - (instance.stop_at or 0)) > 0.001:
        raise HubError("The auto-stop time has already passed. Choose a later one, or none.")
    instance.stop_at = stop_at
    instance.stop_after_s, instance.stop_idle_s = auto_stop.after_seconds, auto_stop.idle_seconds
    # Restart the idle timer, so that a new limit has not expired already.
    instance.active_at = now


def default_region(context: RequestContext, instance: Instance) -> str | None:
    """The region of the instance's job, pool or network, if it has one."""
    regions: list[str | None] = [mount.job.region for mount in instance.mounts if mount.job]
    regions += (pool.region for pool in context.config.pools if pool.name == instance.pool)
    regions += (network.region for network in context.config.networks if network.name == instance.network)
    return next(iter(regions), None)
