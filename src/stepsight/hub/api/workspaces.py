"""Workspaces and their members."""

from datetime import datetime
from typing import Annotated, cast

from fastapi import Query
from pydantic import BaseModel, Field, StrictBool
from sqlalchemy import delete, func, select

from stepsight.hub.api.routing import ApiRoutes, RequestContext
from stepsight.hub.api.schemas import NameSearch, Page, contains_filter, paginate, to_datetime
from stepsight.hub.auth.access import Permission, find_user, role_of
from stepsight.hub.db.tables import Instance, Member, User, Workspace
from stepsight.hub.errors import ConflictError, NotFoundError, format_names
from stepsight.hub.instances import lifecycle
from stepsight.hub.sso import roles
from stepsight.hub.types import Name, Role, StrictModel, Text

routes = ApiRoutes("workspaces")


class NewWorkspace(StrictModel):
    name: Name
    description: Text = ""


class WorkspaceView(BaseModel):
    name: str
    description: str
    role: Role
    created_at: datetime


class Membership(StrictModel):
    role: Role
    only_new: StrictBool = Field(False, description="Refuse someone who is a member already, and leave their role")


class MemberView(BaseModel):
    user: str
    role: Role
    group_role: str | None = Field(
        None,
        description="The role that comes from their groups at the identity provider",
        exclude_if=lambda role: role is None,
    )


@routes.get("/workspaces", Permission.SIGNED_IN)
def list_workspaces(context: RequestContext, query: Annotated[NameSearch, Query()]) -> Page[WorkspaceView]:
    """The workspaces that you are a member of. An admin sees all of them."""
    found = select(Workspace).where(*contains_filter(Workspace.name, query.search)).order_by(Workspace.name)
    if not context.user.admin:
        found = found.join(Member).where(Member.user_id == context.user.id)
    return paginate(context.session, found, query, lambda workspace: _view(context, workspace))


@routes.post("/workspaces", Permission.ADMIN)
def create_workspace(context: RequestContext, body: NewWorkspace) -> WorkspaceView:
    if context.session.scalar(select(Workspace.id).where(Workspace.name == body.name)):
        raise ConflictError(f"There is already a workspace {body.name!r}.")
    context.workspace, context.target = Workspace(name=body.name, description=body.description), body.name
    context.session.add(context.workspace)
    context.session.flush()
    context.session.add(
        Member(workspace_id=context.workspace.id, user_id=context.user.id, role="owner", given_role="owner")
    )
    roles.apply_groups_of_all(context.session, context.config.oidc)
    return _view(context, context.workspace)


@routes.get("/workspaces/{workspace}", Permission.MEMBER)
def get_workspace(context: RequestContext) -> WorkspaceView:
    return _view(context, context.workspace)


@routes.delete("/workspaces/{workspace}", Permission.OWNER)
def delete_workspace(context: RequestContext) -> None:
    """Fails if the workspace has instances. Its datasets and jobs are deleted, but no log file is touched."""
    inside = Instance.workspace_id == context.workspace.id
    named = select(Instance.name).where(inside, Instance.name.is_not(None)).order_by(Instance.name)
    if names := context.session.scalars(named).all():
        raise ConflictError(f"Delete its instances first: {format_names(map(str, names))}.")
    context.session.execute(delete(Workspace).where(Workspace.id == context.workspace.id))


@routes.get("/workspaces/{workspace}/members", Permission.MEMBER)
def list_members(context: RequestContext, query: Annotated[NameSearch, Query()]) -> Page[MemberView]:
    members = select(Member).join(User).where(Member.workspace_id == context.workspace.id)
    return paginate(
        context.session,
        members.where(*contains_filter(User.name, query.search)).order_by(User.name),
        query,
        _member_view,
    )


@routes.put("/workspaces/{workspace}/members/{user}", Permission.OWNER)
def set_member(context: RequestContext, user: str, body: Membership) -> MemberView:
    """Add a member, or change their role. Making one a viewer stops their instances and ends their links."""
    account = find_user(context.session, user)
    if (member := _member(context, account)) and body.only_new:
        raise ConflictError(
            f"{account.name} is already a member of {context.workspace.name}, as {member.role}. Nothing was changed."
        )
    member = member or Member(workspace_id=context.workspace.id, user=account)
    if roles.higher(body.role, member.group_role) != body.role:
        raise _role_comes_from_group(member)
    member.given_role, context.detail = None if body.role == member.group_role else body.role, body.role
    _save_member(context, member)
    return _member_view(member)


@routes.delete("/workspaces/{workspace}/members/{user}", Permission.OWNER)
def remove_member(context: RequestContext, user: str) -> None:
    """The member's instances are stopped, and their share links are deleted."""
    account = find_user(context.session, user)
    if (member := _member(context, account)) is None:
        raise NotFoundError(f"{account.name} is not a member of {context.workspace.name}.")
    if member.group_role:
        raise _role_comes_from_group(member)
    member.given_role = None
    _save_member(context, member)


def _member(context: RequestContext, user: User) -> Member | None:
    return context.session.get(Member, (context.workspace.id, user.id))


def _role_comes_from_group(member: Member) -> ConflictError:
    return ConflictError(
        f"A group makes {member.user.name} at least a {member.group_role} here. Change that at the identity provider."
    )


def _save_member(context: RequestContext, member: Member) -> None:
    changed, was_owner = member.user, member.role == "owner"
    roles.update_role(context.session, member)
    owners = select(func.count()).where(Member.workspace_id == context.workspace.id, Member.role == "owner")
    if was_owner and not context.session.scalar(owners):
        raise ConflictError(f"{changed.name} is the only owner of {context.workspace.name}. Make another one first.")
    lifecycle.revoke_lost_access(context.session, changed)


def _view(context: RequestContext, workspace: Workspace) -> WorkspaceView:
    role, created_at = (
        cast(Role, role_of(context.session, context.user, workspace.id)),
        to_datetime(workspace.created_at),
    )
    return WorkspaceView(name=workspace.name, description=workspace.description, role=role, created_at=created_at)


def _member_view(member: Member) -> MemberView:
    return MemberView(user=member.user.name, role=cast(Role, member.role), group_role=member.group_role)
