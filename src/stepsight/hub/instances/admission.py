"""Admission control: whether an instance gets its resources now, is queued, or is rejected.

Each decision counts the resources in use within its own write transaction, so two decisions cannot race.
"""

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session, joinedload

from stepsight.hub.config.schema import Config, Pool, pick
from stepsight.hub.db.tables import Instance, User
from stepsight.hub.errors import ConflictError, ForbiddenError, HubError, format_names
from stepsight.hub.types import HOLDING_RESOURCES, RUNNING_OR_STARTING, Size

MAX_FREE_SIZE = Size.of(2, 4)
QUEUE_ORDER = (Instance.priority.desc(), Instance.requested_at, Instance.id)


def check_entitlement(config: Config, instance: Instance, *users: User) -> None:
    """The checks that do not depend on what else is running."""
    config.region(instance.region)
    if instance.resource_type == "pay_as_you_go":
        pick(config.instance_types, instance.instance_type, "instance type")
    elif instance.resource_type == "free":
        if not instance.size.fits(MAX_FREE_SIZE):
            raise HubError(f"A free instance has at most {MAX_FREE_SIZE}. For more, use pay-as-you-go or a quota.")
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
    millicpus, memory_mib = session.execute(sums.where(which, Instance.status.in_(HOLDING_RESOURCES))).one()
    return Size(millicpus or 0, memory_mib or 0)


def free_instances_of(user_id: str) -> ColumnElement[bool]:
    # A stopping instance is not counted, so that a user who stops one can start another at once.
    return (Instance.resource_type == "free") & (Instance.owner_id == user_id) & (Instance.status != "stopping")


def admit_free(session: Session, config: Config, instance: Instance, caller: User) -> None:
    others = free_instances_of(instance.owner_id) & (Instance.id != instance.id)
    left = config.free.size.less(held(session, others))
    if instance.size.fits(left):
        return
    holders = (
        select(Instance).where(others, Instance.status.in_(HOLDING_RESOURCES)).options(joinedload(Instance.workspace))
    )
    is_own = caller.id == instance.owner_id
    names = [
        f"{other.workspace.name}/{other.name}"
        for other in session.scalars(holders.order_by(Instance.created_at))
        if is_own or caller.admin or other.workspace_id == instance.workspace_id
    ]
    raise ConflictError(
        f"The free allowance of {instance.owner.name}, {config.free.size}, is used up: "
        f"this needs {instance.size}, with {left} left. Use other resources, or stop one of these running instances: "
        f"{format_names(names) if names else 'they are in other workspaces'}."
    )


def overflow(session: Session, pool: Pool) -> list[Instance]:
    """The instances that must go back to the queue because the admin has made the pool smaller."""
    admitted = (
        select(Instance)
        .where(Instance.pool == pool.name, Instance.status.in_(RUNNING_OR_STARTING))
        .order_by(*QUEUE_ORDER)
    )
    instances, left = list(session.scalars(admitted)), pool.size
    while instances and instances[0].size.fits(left):
        left = left.less(instances.pop(0).size)
    return instances


def advance_queue(session: Session, pool: Pool) -> None:
    """Admit strictly by priority and then age. Otherwise a stream of small instances could starve a large one."""
    left = pool.size.less(held(session, Instance.pool == pool.name))
    queued = select(Instance).where(Instance.pool == pool.name, Instance.status == "queued")
    ahead = 0
    for instance in session.scalars(queued.order_by(*QUEUE_ORDER)):
        if not ahead and instance.size.fits(left):
            left = left.less(instance.size)
            instance.status, instance.reason = "starting", None
            continue
        instance.reason = (
            f"Number {ahead + 1} in the queue of the pool {pool.name!r}, which is ordered by priority and then age."
            if ahead
            else f"First in the queue of the pool {pool.name!r}: it needs {instance.size}, with {left} free."
        )
        ahead += 1
