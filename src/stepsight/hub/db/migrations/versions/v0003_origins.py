"""Where a job's datasets lay, who gave a mount's keys, and where a user's groups came from. Dormant links end."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("jobs", sa.Column("working_dir", TEXT, nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("dataset_places", sa.JSON(), nullable=False, server_default="{}"))
    op.add_column("mounts", sa.Column("keys_by", TEXT, nullable=True))
    op.add_column("users", sa.Column("groups_in_token", sa.Boolean(), nullable=False, server_default=sa.false()))
    _record_places()
    # The instance's owner gave the keys, unless someone else has changed its mounts.
    op.execute("""
        UPDATE mounts SET keys_by = (
            SELECT i.owner_id FROM instances i JOIN users u ON u.id = i.owner_id
            WHERE i.id = mounts.instance_id AND NOT EXISTS (
                SELECT 1 FROM audit a
                WHERE a.workspace_id = i.workspace_id AND a.target = i.name AND a.at >= i.created_at
                  AND a.action = 'change_instance' AND a.detail LIKE '%mounts%' AND a.actor <> u.name))
        WHERE sealed_keys IS NOT NULL""")
    # A link stays if its maker may still manage the instance, and has not been removed since and added back.
    op.execute("""
        DELETE FROM shares WHERE NOT EXISTS (
            SELECT 1 FROM users u JOIN instances i ON i.id = shares.instance_id
            LEFT JOIN members m ON m.workspace_id = i.workspace_id AND m.user_id = u.id
            WHERE u.id = shares.owner_id AND NOT u.disabled
              AND (u.admin OR m.role = 'owner' OR (m.role = 'developer' AND i.owner_id = u.id))
              AND (u.admin OR NOT EXISTS (
                SELECT 1 FROM audit a
                WHERE a.workspace_id = i.workspace_id AND a.target = u.name AND a.at > shares.created_at
                  AND a.action = 'remove_member' AND a.outcome = 'done')))""")


def _record_places() -> None:
    """A dataset that is younger than the job is a namesake. The audit log tells where the job's own lay."""
    database = op.get_bind()
    datasets = {(row.workspace_id, row.name): row for row in database.execute(sa.text("SELECT * FROM datasets"))}
    registered: dict[tuple[str, str], list[tuple[float, str]]] = {}
    events = "SELECT * FROM audit WHERE action = 'create_dataset' AND outcome = 'done' ORDER BY id DESC"
    for event in database.execute(sa.text(events)):
        registered.setdefault((event.workspace_id, event.target), []).append((event.at, event.detail))

    def place(workspace_id: str, name: str, at: float) -> str | None:
        present = datasets.get((workspace_id, name))
        uri = next((uri for since, uri in registered.get((workspace_id, name), []) if since <= at), None)
        if present and (present.created_at <= at or present.uri == uri):
            return f"{present.uri} at {present.endpoint}" if present.endpoint else str(present.uri)
        return uri

    jobs = sa.table(
        "jobs",
        *(sa.column(name) for name in ("id", "workspace_id", "created_at")),
        *(sa.column(name, sa.JSON) for name in ("mounts", "dataset_places")),
    )
    changes = []
    for job in database.execute(sa.select(jobs)).all():
        names = [mount["dataset"] for mount in job.mounts if mount["dataset"]]
        if places := {name: found for name in names if (found := place(job.workspace_id, name, job.created_at))}:
            changes.append({"job": job.id, "dataset_places": places})
    if changes:
        database.execute(sa.update(jobs).where(jobs.c.id == sa.bindparam("job")), changes)
