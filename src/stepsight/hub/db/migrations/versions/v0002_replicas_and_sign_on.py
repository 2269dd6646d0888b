"""Single sign-on, the cluster's own jobs, logs that every replica can read, and SQLite's ways on PostgreSQL."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("users", sa.Column("sso", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("users", sa.Column("subject", sa.Text(), nullable=True))
    op.add_column("users", sa.Column("groups", sa.JSON(), nullable=True))
    op.add_column("users", sa.Column("vouched_at", sa.Double(), nullable=True))
    op.add_column("users", sa.Column("admin_by_group", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_index(op.f("ix_users_subject"), "users", ["subject"], unique=True)
    op.add_column("members", sa.Column("given_role", sa.Text(), nullable=True))
    op.add_column("members", sa.Column("group_role", sa.Text(), nullable=True))
    op.execute("UPDATE members SET given_role = role")
    op.add_column("instances", sa.Column("board_log", sa.Text(), nullable=False, server_default=""))
    with op.batch_alter_table("jobs") as jobs:
        jobs.alter_column("owner_id", existing_type=sa.Text(), nullable=True)
    if op.get_bind().dialect.name == "postgresql":
        _match_sqlite()


def _match_sqlite() -> None:
    """Row numbers of 64 bits, and text that sorts by its bytes whatever the server's locale."""
    op.alter_column("audit", "id", type_=sa.BigInteger())
    op.execute("ALTER SEQUENCE audit_id_seq AS bigint")
    inspector = sa.inspect(op.get_bind())
    tables = "audit datasets facts guesses instances jobs members mounts shares tokens usage users workspaces"
    for table in tables.split():
        texts = [column["name"] for column in inspector.get_columns(table) if isinstance(column["type"], sa.Text)]
        op.execute(f"ALTER TABLE {table} " + ", ".join(f'ALTER "{name}" TYPE text COLLATE "C"' for name in texts))
