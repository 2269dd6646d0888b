"""The audit log. An event is saved in the same transaction as the change that it records."""

from sqlalchemy.orm import Session

from stepsight.hub.tables import AuditEvent, Workspace

LONGEST_DETAIL = 2000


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
    session.add(
        AuditEvent(
            action=action,
            target=target,
            actor=actor,
            address=address,
            workspace_id=workspace.id if workspace else None,
            workspace=workspace.name if workspace else None,
            outcome=outcome,
            detail=detail[:LONGEST_DETAIL],
        )
    )
