"""Who may do what. Every route declares a Need, and `authorise` alone decides it.

What a caller may not see is "not found", as if it did not exist; what they see but may not do is "forbidden".
An admin counts as an owner of every workspace.
"""

import re
from dataclasses import dataclass
from enum import Enum
from typing import Any

from sqlalchemy import ColumnElement, bindparam, select, true
from sqlalchemy.orm import Session
from starlette.requests import Request

from stepsight.hub.auth import callers
from stepsight.hub.db import clock
from stepsight.hub.db.tables import Dataset, Instance, Job, Member, Share, Token, User, Workspace
from stepsight.hub.db.vault import digest
from stepsight.hub.errors import ForbiddenError, NotFoundError
from stepsight.hub.state import Hub

WORKING_ROLES = ("owner", "developer")


class Need(Enum):
    NOTHING = "Anyone"
    SIGN_IN = "Anyone signed in"
    SELF = "That user, or an admin"
    ADMIN = "An admin"
    MEMBER = "Any member who can see it"
    BOARD = "Any member who can see the instance"
    DEVELOPER = "A developer or owner"
    CREATOR = "The developer who created it, or an owner"
    OWNER = "An owner"
    SHARE = "Whoever holds the link"


@dataclass(init=False)
class Grant:
    """The caller, and the things that the path names. Only those that the route's Need and path imply are set."""

    user: User
    token: Token
    account: User
    workspace: Workspace
    role: str
    instance: Instance
    dataset: Dataset
    job: Job


# Built once: these run for every request that the proxy passes on.
_WORKSPACE = (
    select(Workspace, Member.role)
    .outerjoin(Member, (Member.workspace_id == Workspace.id) & (Member.user_id == bindparam("user")))
    .where(Workspace.name == bindparam("name"))
)
_THINGS: dict[str, Any] = {
    noun: select(table).where(table.workspace_id == bindparam("workspace"), key == bindparam("key"))
    for noun, table, key in (
        ("instance", Instance, Instance.name),
        ("dataset", Dataset, Dataset.name),
        ("job", Job, Job.id),
    )
}


def authorise(hub: Hub, session: Session, request: Request, need: Need, grant: Grant) -> None:
    """Fill in `grant`, or raise."""
    named = request.path_params
    if need is Need.NOTHING:
        return callers.check_origin(hub, request)
    if need is Need.SHARE:
        return _open_share(hub, session, named["link"], grant)
    grant.token, grant.user = callers.identify(hub, session, request)
    if grant.token.kind == "session":
        callers.check_origin(hub, request)
        # A board's page knows nothing of the hub, and its POSTs are queries that change nothing.
        if need is not Need.BOARD:
            callers.check_csrf_token(hub, request, grant.token)
    if need is Need.ADMIN and not grant.user.admin:
        raise ForbiddenError("Only an admin may do this.")
    if need is Need.SELF:
        if not grant.user.admin and named["user"] != grant.user.name:
            raise ForbiddenError("Only an admin may do this for another user.")
        grant.account = find_user(session, named["user"])
    if need in (Need.SIGN_IN, Need.SELF, Need.ADMIN):
        return None
    _enter_workspace(session, named["workspace"], grant)
    things = [_find_thing(session, noun, named[noun], grant) for noun in _THINGS if noun in named]
    if need is Need.OWNER and grant.role != "owner":
        raise ForbiddenError(f"Only an owner of {grant.workspace.name} may do this, and you are a {grant.role}.")
    if need in (Need.DEVELOPER, Need.CREATOR) and grant.role not in WORKING_ROLES:
        raise ForbiddenError(f"You are a viewer of {grant.workspace.name}, and this takes a developer or an owner.")
    if need is Need.CREATOR and not may_manage(grant, things[0]):
        creator = f"{things[0].owner.name} or " if things[0].owner else ""
        raise ForbiddenError(f"Only {creator}an owner of {grant.workspace.name} may do this.")
    return None


def may_manage(grant: Grant, thing: Instance | Dataset | Job) -> bool:
    return grant.role == "owner" or (grant.role == "developer" and thing.owner_id == grant.user.id)


def may_share(session: Session, user: User, instance: Instance) -> bool:
    maker = Grant()
    maker.user, maker.role = user, role_of(session, user, instance.workspace_id) or ""
    return may_manage(maker, instance)


def may_see(grant: Grant, instance: Instance) -> bool:
    return grant.role == "owner" or instance.visibility == "workspace" or instance.owner_id == grant.user.id


def visible_instances(grant: Grant) -> ColumnElement[bool]:
    """`may_see`, for a query."""
    open_to_caller = (Instance.visibility == "workspace") | (Instance.owner_id == grant.user.id)
    in_workspace = (Instance.workspace_id == grant.workspace.id) & Instance.name.is_not(None)
    return in_workspace & (true() if grant.role == "owner" else open_to_caller)


def role_of(session: Session, user: User, workspace_id: str) -> str | None:
    member = session.get(Member, (workspace_id, user.id))
    return None if user.disabled else "owner" if user.admin else member.role if member else None


def find_user(session: Session, name: str) -> User:
    if user := session.scalar(select(User).where(User.name == as_key(name))):
        return user
    raise NotFoundError(f"There is no user {name[:130]!r}. An admin creates accounts.")


def as_key(text: str) -> str:
    """What a path holds may be anything, and not every database takes that."""
    return text if re.fullmatch(r"[!-~]{1,200}", text) else ""


def _enter_workspace(session: Session, name: str, grant: Grant) -> None:
    workspace, role = session.execute(_WORKSPACE, {"name": as_key(name), "user": grant.user.id}).first() or (None, None)
    role = "owner" if grant.user.admin else role
    if not workspace or not role:
        raise NotFoundError(f"There is no workspace {name[:70]!r} of which you are a member.")
    grant.workspace, grant.role = workspace, role


def _find_thing(session: Session, noun: str, key: str, grant: Grant) -> Any:
    thing = session.scalar(_THINGS[noun], {"workspace": grant.workspace.id, "key": as_key(key)})
    if thing is None or (noun == "instance" and not may_see(grant, thing)):
        raise NotFoundError(f"There is no {noun} {key[:70]!r} in {grant.workspace.name}.")
    setattr(grant, noun, thing)
    return thing


def _open_share(hub: Hub, session: Session, link: str, grant: Grant) -> None:
    """A link lends its maker's authority, and so lasts no longer than that does."""
    share = session.scalar(select(Share).where(Share.digest == digest(link), Share.expires_at > clock.now()))
    if not (
        share
        and share.instance.name is not None
        and callers.is_vouched_for(hub, share.owner)
        and may_share(session, share.owner, share.instance)
    ):
        raise NotFoundError("This link is wrong, has expired or was revoked. Ask for a new one.")
    grant.instance = share.instance
