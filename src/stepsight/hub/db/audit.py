"""The audit log. An event is saved in the same transaction as the change that it records."""

from sqlalchemy import event
from sqlalchemy.orm import Session

from stepsight.hub.db.tables import AuditEvent, Workspace
from stepsight.hub.observability import logs, metrics

MAX_DETAIL_LENGTH = 2000


def record(
    session: Session,
    action: str,
    target: str,
    *,
    actor: str | None = None,
    address: str | None = None,
    workspace: Workspace | None = None,
    outcome: str = "done",
    detail: str = "",
) -> None:
    fields = {
        "action": action,
        "target": target,
        "actor": actor,
        "address": address,
        "workspace": workspace.name if workspace else None,
        "outcome": outcome,
        "detail": detail[:MAX_DETAIL_LENGTH],
    }
    session.add(AuditEvent(**fields, workspace_id=workspace.id if workspace else None))
    session.info.setdefault("audited", []).append(fields)


@event.listens_for(Session, "after_commit")
def _publish(session: Session) -> None:
    for fields in session.info.pop("audited", ()):
        metrics.events.labels(fields["action"], fields["outcome"]).inc()
        logs.events.info("audit", extra={"fields": fields})
