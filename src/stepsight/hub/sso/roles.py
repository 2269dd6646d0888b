"""Workspace roles. A member has a role from an owner, from a group, or both, and the higher one applies."""

from collections.abc import Collection

from sqlalchemy import delete, select
from sqlalchemy.orm import Session, undefer

from stepsight.hub.config.schema import OidcConfig
from stepsight.hub.db import audit
from stepsight.hub.db.tables import Member, Share, User, Workspace
from stepsight.hub.instances import lifecycle

RANKS = (None, "viewer", "developer", "owner")


def higher(*roles: str | None) -> str | None:
    return max((None, *roles), key=RANKS.index)


def update_role(session: Session, member: Member) -> None:
    """Recompute the member's role after either source changed. A member with no role is removed."""
    if role := higher(member.given_role, member.group_role):
        member.role = role
        session.add(member)
    else:
        session.delete(member)


def apply_groups(session: Session, oidc: OidcConfig | None, users: Collection[User]) -> None:
    """Add and remove roles to match the users' groups, even if that removes the last owner or admin."""
    rules = oidc.roles if oidc else []
    workspaces = {workspace.id: workspace for workspace in session.scalars(select(Workspace))}
    ids = {workspace.name: workspace.id for workspace in workspaces.values()}
    members: dict[str, dict[str, Member]] = {user.id: {} for user in users}
    for member in session.scalars(select(Member).where(Member.user_id.in_(members))):
        members[member.user_id][member.workspace_id] = member
    for user in users:
        groups, own = set(user.groups or ()), members[user.id]
        wanted: dict[str, str | None] = dict.fromkeys(own)
        for rule in rules:
            if rule.group in groups and (workspace_id := ids.get(rule.workspace)):
                wanted[workspace_id] = higher(wanted.get(workspace_id), rule.role)
        changed = _apply_admin(session, user, bool(oidc and groups.intersection(oidc.admin_groups)))
        for workspace_id, role in wanted.items():
            member = own.get(workspace_id) or Member(workspace_id=workspace_id, user_id=user.id)
            if member.group_role != role:
                member.group_role, changed = role, True
                update_role(session, member)
                workspace = workspaces[workspace_id]
                audit.record(session, "apply_groups", user.name, workspace=workspace, detail=role or "no role")
        if changed:
            session.flush()
            lifecycle.revoke_lost_access(session, user)
        if oidc and user.groups is not None and not oidc.admits(user.groups):
            # This user may no longer sign in, whatever role an owner gave them.
            session.execute(delete(Share).where(Share.owner_id == user.id))


def apply_groups_of_all(session: Session, oidc: OidcConfig | None) -> None:
    """Call this when the rules or the workspaces have changed."""
    users = select(User).where(User.sso).options(undefer(User.groups))
    for batch in session.scalars(users).partitions(1000):
        apply_groups(session, oidc, batch)


def _apply_admin(session: Session, user: User, is_wanted: bool) -> bool:
    """Returns whether anything changed. A user who was made an admin by hand stays one."""
    if not (not user.admin if is_wanted else user.admin_by_group):
        return False
    user.admin = user.admin_by_group = is_wanted
    audit.record(session, "apply_groups", user.name, detail=f"admin={is_wanted}")
    return True
