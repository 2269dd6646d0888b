"""Workspaces and their members."""

from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel
from sqlalchemy import delete, func, select

from stepsight.hub import lifecycle
from stepsight.hub.access import Need, find_user, role_of
from stepsight.hub.api.routing import Call, RouteGroup
from stepsight.hub.api.shapes import Page, Search, containing, moment, paged
from stepsight.hub.database import locked
from stepsight.hub.errors import ConflictError, NotFoundError, listed
from stepsight.hub.tables import Instance, Member, User, Workspace
from stepsight.hub.words import Name, Role, Strict, Text

routes = RouteGroup("workspaces")


class NewWorkspace(Strict):
    name: Name
    description: Text = ""


class WorkspaceView(BaseModel):
    name: str
    description: str
    role: str
    created_at: datetime


class Membership(Strict):
    role: Role


class MemberView(BaseModel):
    user: str
    role: str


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
    call.session.add(Member(workspace_id=call.workspace.id, user_id=call.user.id, role="owner"))
    return _view(call, call.workspace)


@routes.get("/workspaces/{workspace}", Need.MEMBER)
def get_workspace(call: Call) -> WorkspaceView:
    return _view(call, call.workspace)


@routes.delete("/workspaces/{workspace}", Need.OWNER)
def delete_workspace(call: Call) -> None:
    """It must have no instances. Its datasets and jobs are forgotten; no log file is touched."""
    inside = Instance.workspace_id == call.workspace.id
    if names := call.session.scalars(select(Instance.name).where(inside, Instance.name.is_not(None))).all():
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
    """Add a member, or change their role. Making one a viewer stops their instances."""
    account = find_user(call.session, user)
    member = _member(call, account) or Member(workspace_id=call.workspace.id, user=account)
    member.role = call.detail = body.role
    call.session.add(member)
    _settle(call, account)
    return _member_view(member)


@routes.delete("/workspaces/{workspace}/members/{user}", Need.OWNER)
def remove_member(call: Call, user: str) -> None:
    """Their instances stop, and their share links stop working."""
    account = find_user(call.session, user)
    if (member := _member(call, account)) is None:
        raise NotFoundError(f"{account.name} is not a member of {call.workspace.name}.")
    call.session.delete(member)
    _settle(call, account)


def _member(call: Call, user: User) -> Member | None:
    locked(call.session, f"members {call.workspace.id}")
    return call.session.get(Member, (call.workspace.id, user.id))


def _settle(call: Call, changed: User) -> None:
    owners = select(func.count()).where(Member.workspace_id == call.workspace.id, Member.role == "owner")
    if not call.session.scalar(owners):
        raise ConflictError(f"{changed.name} is the only owner of {call.workspace.name}. Make another one first.")
    lifecycle.stop_if_unentitled(call.session, changed)


def _view(call: Call, workspace: Workspace) -> WorkspaceView:
    role, created_at = str(role_of(call.session, call.user, workspace.id)), moment(workspace.created_at)
    return WorkspaceView(name=workspace.name, description=workspace.description, role=role, created_at=created_at)


def _member_view(member: Member) -> MemberView:
    return MemberView(user=member.user.name, role=member.role)
