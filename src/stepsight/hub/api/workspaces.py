"""Workspaces and their members."""

from datetime import datetime
from typing import Annotated, cast

from fastapi import Query
from pydantic import BaseModel, Field, StrictBool
from sqlalchemy import delete, func, select

from stepsight.hub.api.routing import Call, RouteGroup
from stepsight.hub.api.schemas import Page, Search, containing, moment, paged
from stepsight.hub.auth.access import Need, find_user, role_of
from stepsight.hub.db.tables import Instance, Member, User, Workspace
from stepsight.hub.errors import ConflictError, NotFoundError, listed
from stepsight.hub.instances import lifecycle
from stepsight.hub.sso import roles
from stepsight.hub.types import Name, Role, Strict, Text

routes = RouteGroup("workspaces")


class NewWorkspace(Strict):
    name: Name
    description: Text = ""


class WorkspaceView(BaseModel):
    name: str
    description: str
    role: Role
    created_at: datetime


class Membership(Strict):
    role: Role
    only_new: StrictBool = Field(False, description="Refuse someone who is a member already, and leave their role")


class MemberView(BaseModel):
    user: str
    role: Role
    group_role: str | None = Field(
        None, description="What their groups at the identity provider bring", exclude_if=lambda role: role is None
    )


@routes.get("/workspaces", Need.SIGN_IN)
def list_workspaces(call: Call, query: Annotated[Search, Query()]) -> Page[WorkspaceView]:
    """Those of which you are a member; for an admin, all."""
    found = select(Workspace).where(*containing(Workspace.name, query.search)).order_by(Workspace.name)
    if not call.user.admin:
        found = found.join(Member).where(Member.user_id == call.user.id)
    return paged(call.session, found, query, lambda workspace: _view(call, workspace))


@routes.post("/workspaces", Need.ADMIN)
def create_workspace(call: Call, body: NewWorkspace) -> WorkspaceView:
    if call.session.scalar(select(Workspace.id).where(Workspace.name == body.name)):
        raise ConflictError(f"There is already a workspace {body.name!r}.")
    call.workspace, call.target = Workspace(name=body.name, description=body.description), body.name
    call.session.add(call.workspace)
    call.session.flush()
    call.session.add(Member(workspace_id=call.workspace.id, user_id=call.user.id, role="owner", given_role="owner"))
    roles.apply_groups_of_all(call.session, call.config.oidc)
    return _view(call, call.workspace)


@routes.get("/workspaces/{workspace}", Need.MEMBER)
def get_workspace(call: Call) -> WorkspaceView:
    return _view(call, call.workspace)


@routes.delete("/workspaces/{workspace}", Need.OWNER)
def delete_workspace(call: Call) -> None:
    """It must have no instances. Its datasets and jobs are forgotten; no log file is touched."""
    inside = Instance.workspace_id == call.workspace.id
    named = select(Instance.name).where(inside, Instance.name.is_not(None)).order_by(Instance.name)
    if names := call.session.scalars(named).all():
        raise ConflictError(f"Delete its instances first: {listed(map(str, names))}.")
    call.session.execute(delete(Workspace).where(Workspace.id == call.workspace.id))


@routes.get("/workspaces/{workspace}/members", Need.MEMBER)
def list_members(call: Call, query: Annotated[Search, Query()]) -> Page[MemberView]:
    members = select(Member).join(User).where(Member.workspace_id == call.workspace.id)
    return paged(
        call.session, members.where(*containing(User.name, query.search)).order_by(User.name), query, _member_view
    )


@routes.put("/workspaces/{workspace}/members/{user}", Need.OWNER)
def set_member(call: Call, user: str, body: Membership) -> MemberView:
    """Add a member, or change their role. Making one a viewer stops their instances and ends their links."""
    account = find_user(call.session, user)
    if (member := _member(call, account)) and body.only_new:
        raise ConflictError(
            f"{account.name} is already a member of {call.workspace.name}, as {member.role}. Nothing was changed."
        )
    member = member or Member(workspace_id=call.workspace.id, user=account)
    if roles.higher(body.role, member.group_role) != body.role:
        raise _held_by_group(member)
    member.given_role, call.detail = None if body.role == member.group_role else body.role, body.role
    _settle(call, member)
    return _member_view(member)


@routes.delete("/workspaces/{workspace}/members/{user}", Need.OWNER)
def remove_member(call: Call, user: str) -> None:
    """Their instances stop, and their share links end for good."""
    account = find_user(call.session, user)
    if (member := _member(call, account)) is None:
        raise NotFoundError(f"{account.name} is not a member of {call.workspace.name}.")
    if member.group_role:
        raise _held_by_group(member)
    member.given_role = None
    _settle(call, member)


def _member(call: Call, user: User) -> Member | None:
    return call.session.get(Member, (call.workspace.id, user.id))


def _held_by_group(member: Member) -> ConflictError:
    return ConflictError(
        f"A group makes {member.user.name} at least a {member.group_role} here. Change that at the identity provider."
    )


def _settle(call: Call, member: Member) -> None:
    changed, was_owner = member.user, member.role == "owner"
    roles.settle(call.session, member)
    owners = select(func.count()).where(Member.workspace_id == call.workspace.id, Member.role == "owner")
    if was_owner and not call.session.scalar(owners):
        raise ConflictError(f"{changed.name} is the only owner of {call.workspace.name}. Make another one first.")
    lifecycle.withdraw_from(call.session, changed)


def _view(call: Call, workspace: Workspace) -> WorkspaceView:
    role, created_at = cast(Role, role_of(call.session, call.user, workspace.id)), moment(workspace.created_at)
    return WorkspaceView(name=workspace.name, description=workspace.description, role=role, created_at=created_at)


def _member_view(member: Member) -> MemberView:
    return MemberView(user=member.user.name, role=cast(Role, member.role), group_role=member.group_role)
