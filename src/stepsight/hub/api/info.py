"""What this hub offers the caller, and which limits it really enforces."""

from importlib.metadata import version
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import select

from stepsight.hub.api.routing import ApiRoutes, RequestContext
from stepsight.hub.auth.access import Permission
from stepsight.hub.config.schema import Endpoint, InstanceType, Network, Pool, Region
from stepsight.hub.db.tables import Instance, Member
from stepsight.hub.instances import admission
from stepsight.hub.types import Size

routes = ApiRoutes("hub")
VERSION = version("stepsight")


class Amount(BaseModel):
    vcpus: float
    memory_gib: float


class FreeView(BaseModel):
    largest: Amount
    total: Amount
    used: Amount


class PoolView(BaseModel):
    name: str
    region: str
    total: Amount
    used: Amount
    allowed: bool


class LimitView(BaseModel):
    name: str
    enforcement: str
    detail: str


class HubInfo(BaseModel):
    version: str
    backend: Literal["local", "kubernetes"]
    public_url: str | None
    currency: str
    free: FreeView
    mount_roots: list[str] = []
    instance_types: list[InstanceType] = []
    pools: list[PoolView] = []
    regions: list[Region] = []
    networks: list[Network] = []
    endpoints: list[Endpoint] = []
    limits: list[LimitView] = []


@routes.get("/info", Permission.SIGNED_IN)
def get_info(context: RequestContext) -> HubInfo:
    """The admin's catalogue, your free allowance, the pools that you can use, and the limits that are enforced.

    The lists are empty for a user in no workspace, because single sign-on may give anyone an account.
    """
    config, user = context.config, context.user
    used = admission.held(context.session, admission.free_instances_of(user.id))
    info = HubInfo(
        version=VERSION,
        backend="kubernetes" if config.kubernetes else "local",
        public_url=config.public_url,
        currency=config.currency,
        free=FreeView(largest=_amount(admission.MAX_FREE_SIZE), total=_amount(config.free.size), used=_amount(used)),
    )
    if user.admin or context.session.scalar(select(Member.role).where(Member.user_id == user.id).limit(1)):
        info.mount_roots = [] if config.kubernetes else config.mount_roots
        info.instance_types, info.regions = config.instance_types, config.regions
        info.networks, info.endpoints = config.networks, config.endpoints
        info.pools = [_pool_view(context, pool) for pool in config.pools if user.admin or user.name in pool.users]
        info.limits = [LimitView(**limit._asdict()) for limit in context.hub.backend.limits]
    return info


def _pool_view(context: RequestContext, pool: Pool) -> PoolView:
    used, allowed = (
        _amount(admission.held(context.session, Instance.pool == pool.name)),
        context.user.name in pool.users,
    )
    return PoolView(name=pool.name, region=str(pool.region), total=_amount(pool.size), used=used, allowed=allowed)


def _amount(size: Size) -> Amount:
    return Amount(vcpus=size.vcpus, memory_gib=size.memory_gib)
