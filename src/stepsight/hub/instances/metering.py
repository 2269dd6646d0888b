"""Usage records: the periods in which a dashboard was seen running, and their totals."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, case, func, select, update
from sqlalchemy.orm import Session

from stepsight.hub.db.tables import Instance, Usage

# SQLite allows at most 32,766 parameters in a statement.
IDS_PER_STATEMENT = 10_000
# A few reconciler ticks. A longer gap means that no replica was watching the dashboard.
RECENTLY_SEEN_S = 5


def begin(session: Session, instance: Instance, now: float) -> None:
    session.add(
        Usage(
            workspace_id=instance.workspace_id,
            workspace=instance.workspace.name,
            instance_id=instance.id,
            instance=instance.name,
            owner=instance.owner.name,
            resource_type=instance.resource_type,
            plan=instance.instance_type or instance.pool,
            millicpus=instance.millicpus,
            memory_mib=instance.memory_mib,
            price_per_hour=instance.price_per_hour or 0,
            since=now,
            until=now,
            open=True,
        )
    )


def extend(session: Session, instance_ids: Collection[str], now: float) -> None:
    ids = list(instance_ids)
    for first in range(0, len(ids), IDS_PER_STATEMENT):
        running = Usage.instance_id.in_(ids[first : first + IDS_PER_STATEMENT])
        session.execute(update(Usage).where(Usage.open, running, Usage.until < now).values(until=now))


def bill_until_stop(session: Session, instance: Instance, now: float) -> None:
    """Bill up to now, unless the dashboard was not seen recently: it may have died with a replica."""
    lately = Usage.until.between(now - RECENTLY_SEEN_S, now)
    session.execute(update(Usage).where(Usage.open, Usage.instance_id == instance.id, lately).values(until=now))


def close(session: Session, instance: Instance) -> None:
    """End the period at the time when the dashboard was last seen."""
    session.execute(update(Usage).where(Usage.open, Usage.instance_id == instance.id).values(open=False))


def totals(session: Session, which: ColumnElement[bool], since: float, until: float) -> Sequence[Any]:
    """One row for each instance and price, counting only what lies between the two times."""
    seconds = case((Usage.until < until, Usage.until), else_=until) - case(
        (Usage.since > since, Usage.since), else_=since
    )
    keys = (
        *(Usage.workspace, Usage.instance, Usage.instance_id, Usage.owner, Usage.resource_type, Usage.plan),
        *(Usage.millicpus, Usage.memory_mib, Usage.price_per_hour),
    )
    query = select(*keys, func.sum(seconds).label("seconds")).where(which, Usage.until > since, Usage.since < until)
    return session.execute(query.group_by(*keys).order_by(*keys)).all()
