"""Whether an instance may hold its resources now, later or not at all.

Each decision counts what is held in its own transaction, which shuts out every other writer.
"""

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session, joinedload

from stepsight.hub.config.schema import Config, Pool, pick
from stepsight.hub.db.tables import Instance, User
from stepsight.hub.errors import ConflictError, ForbiddenError, HubError, listed
from stepsight.hub.types import HOLDING, WANTED, Size

LARGEST_FREE = Size.of(2, 4)
QUEUE_ORDER = (Instance.priority.desc(), Instance.requested_at, Instance.id)


def check_entitlement(config: Config, instance: Instance, *users: User) -> None:
    """What must hold however idle the hub is."""
    config.region(instance.region)
    if instance.resource_type == "pay_as_you_go":
        pick(config.instance_types, instance.instance_type, "instance type")
    elif instance.resource_type == "free":
        if not instance.size.fits(LARGEST_FREE):
            raise HubError(f"A free instance has at most {LARGEST_FREE}. For more, use pay-as-you-go or a quota.")
        if not instance.size.fits(config.free.size):
            raise HubError(f"This hub's free allowance, {config.free.size}, is too small for {instance.size}.")
    else:
        pool = pick(config.pools, instance.pool, "quota pool")
        for user in users:
            if user.name not in pool.users:
                raise ForbiddenError(f"{user.name} is not on the allow-list of the pool {pool.name!r}. Ask an admin.")
        if pool.region != instance.region:
            raise HubError(f"The pool {pool.name!r} is in {pool.region}, and the instance in {instance.region}.")
        if not instance.size.fits(pool.size):
            raise HubError(f"{instance.size} would never fit the pool {pool.name!r}, which has {pool.size} in all.")


def held(session: Session, which: ColumnElement[bool]) -> Size:
    sums = select(func.sum(Instance.millicpus), func.sum(Instance.memory_mib))
    millicpus, memory_mib = session.execute(sums.where(which, Instance.status.in_(HOLDING))).one()
    return Size(millicpus or 0, memory_mib or 0)


def free_instances_of(user_id: str) -> ColumnElement[bool]:
    # One that is stopping ends within moments, and whoever was told to stop it should be able to go on at once.
    return (Instance.resource_type == "free") & (Instance.owner_id == user_id) & (Instance.status != "stopping")


def admit_free(session: Session, config: Config, instance: Instance, caller: User) -> None:
    others = free_instances_of(instance.owner_id) & (Instance.id != instance.id)
    left = config.free.size.less(held(session, others))
    if instance.size.fits(left):
        return
    holders = select(Instance).where(others, Instance.status.in_(HOLDING)).options(joinedload(Instance.workspace))
    is_own = caller.id == instance.owner_id
    names = [
        f"{other.workspace.name}/{other.name}"
        for other in session.scalars(holders.order_by(Instance.created_at))
        if is_own or caller.admin or other.workspace_id == instance.workspace_id
    ]
    raise ConflictError(
        f"The free allowance of {instance.owner.name}, {config.free.size}, is used up: "
        f"this needs {instance.size}, with {left} left. Use other resources, or stop one of these running instances: "
        f"{listed(names) if names else 'they are in other workspaces'}."
    )


def overflow(session: Session, pool: Pool) -> list[Instance]:
    """Those that must go back to the queue because the admin has made the pool smaller."""
    admitted = select(Instance).where(Instance.pool == pool.name, Instance.status.in_(WANTED)).order_by(*QUEUE_ORDER)
    instances, left = list(session.scalars(admitted)), pool.size
    while instances and instances[0].size.fits(left):
        left = left.less(instances.pop(0).size)
    return instances


def advance_queue(session: Session, pool: Pool) -> None:
    """Admit by priority and then age. Nothing overtakes, or a stream of small instances would starve a large one."""
    left = pool.size.less(held(session, Instance.pool == pool.name))
    queued = select(Instance).where(Instance.pool == pool.name, Instance.status == "queued")
    ahead = 0
    for instance in session.scalars(queued.order_by(*QUEUE_ORDER)):
        if not ahead and instance.size.fits(left):
            left = left.less(instance.size)
            instance.status, instance.reason = "starting", None
            continue
        instance.reason = (
            f"Number {ahead + 1} in the queue of the pool {pool.name!r}, which goes by priority and then age."
            if ahead
            else f"First in the queue of the pool {pool.name!r}: it needs {instance.size}, with {left} free."
        )
        ahead += 1
