"""Share links: one dashboard, read-only, for people without an account."""

from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field
from sqlalchemy import select

from stepsight.hub.api.routing import Call, RouteGroup
from stepsight.hub.api.schemas import YEAR_S, Link, Page, Paging, moment, paged
from stepsight.hub.auth.access import Need, as_key
from stepsight.hub.db import clock
from stepsight.hub.db.tables import Share
from stepsight.hub.db.vault import digest, new_secret
from stepsight.hub.errors import NotFoundError
from stepsight.hub.types import Strict

routes = RouteGroup("shares")
ALL = "/workspaces/{workspace}/instances/{instance}/shares"


class NewShare(Strict):
    expires_in_seconds: int = Field(7 * 24 * 3600, ge=1, le=YEAR_S, strict=True)


class ShareView(BaseModel):
    id: str
    owner: str
    created_at: datetime
    expires_at: datetime


class IssuedShare(ShareView):
    url: str = Field(description="Its path. Shown only this once")
    link: Link


@routes.get(ALL, Need.CREATOR)
def list_shares(call: Call, query: Annotated[Paging, Query()]) -> Page[ShareView]:
    lasting = select(Share).where(Share.instance_id == call.instance.id, Share.expires_at > clock.now())
    return paged(call.session, lasting.order_by(Share.created_at.desc()), query, _view)


@routes.post(ALL, Need.CREATOR)
def create_share(call: Call, body: NewShare) -> IssuedShare:
    link, expires_at = new_secret("ssl"), clock.now() + body.expires_in_seconds
    share = Share(instance_id=call.instance.id, owner=call.user, digest=digest(link), expires_at=expires_at)
    call.session.add(share)
    call.session.flush()
    call.detail = share.id
    path = f"/s/{link}/"
    return IssuedShare(**dict(_view(share)), url=path, link=call.config.link(path))


@routes.delete(ALL + "/{share}", Need.CREATOR)
def revoke_share(call: Call, share: str) -> None:
    found = call.session.scalar(select(Share).filter_by(id=as_key(share), instance_id=call.instance.id))
    if found is None:
        raise NotFoundError(f"{call.instance.name} has no share link with that id.")
    call.session.delete(found)
    call.target, call.detail = str(call.instance.name), share


def _view(share: Share) -> ShareView:
    created_at, expires_at = moment(share.created_at), moment(share.expires_at)
    return ShareView(id=share.id, owner=share.owner.name, created_at=created_at, expires_at=expires_at)
