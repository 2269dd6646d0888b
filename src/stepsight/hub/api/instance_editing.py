"""Writes what a request asks for into an instance's row."""

from stepsight.hub.api.instance_schemas import AutoStop, NetworkChoice, PayAsYouGo, Quota, Resources
from stepsight.hub.api.routing import Call
from stepsight.hub.config.schema import pick
from stepsight.hub.db import clock
from stepsight.hub.db.tables import Instance
from stepsight.hub.errors import HubError
from stepsight.hub.instances import lifecycle
from stepsight.hub.types import WANTED, Size


def set_resources(call: Call, instance: Instance, resources: Resources) -> None:
    is_same_type = isinstance(resources, PayAsYouGo) and resources.instance_type == instance.instance_type
    if is_same_type and instance.status in WANTED:
        return  # It keeps the price and size that it was started at.
    instance.resource_type = resources.type
    instance.instance_type = instance.price_per_hour = instance.pool = instance.priority = None
    if isinstance(resources, PayAsYouGo):
        offer = pick(call.config.instance_types, resources.instance_type, "instance type")
        instance.instance_type, instance.price_per_hour = offer.name, offer.price_per_hour
        lifecycle.resize(instance, offer.size)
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
    # A change to another rule sends the time back as it was, to the millisecond.
    if stop_at is not None and stop_at <= now and abs(stop_at - (instance.stop_at or 0)) > 0.001:
        raise HubError("The auto-stop time has already passed. Choose a later one, or none.")
    instance.stop_at = stop_at
    instance.stop_after_s, instance.stop_idle_s = auto_stop.after_seconds, auto_stop.idle_seconds
    # Whoever sets an idle limit does not expect it to have run out already.
    instance.active_at = now


def default_region(call: Call, instance: Instance) -> str | None:
    """The one that its job, pool or network ties it to, if any does."""
    regions: list[str | None] = [mount.job.region for mount in instance.mounts if mount.job]
    regions += (pool.region for pool in call.config.pools if pool.name == instance.pool)
    regions += (network.region for network in call.config.networks if network.name == instance.network)
    return next(iter(regions), None)
