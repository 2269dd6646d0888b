"""Share links: one dashboard, read-only, for people without an account."""

from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field
from sqlalchemy import select

from stepsight.hub.api.routing import ApiRoutes, RequestContext
from stepsight.hub.api.schemas import YEAR_S, Link, Page, PageQuery, paginate, to_datetime
from stepsight.hub.auth.access import Permission, lookup_key
from stepsight.hub.db import clock
from stepsight.hub.db.tables import Share
from stepsight.hub.db.vault import digest, new_secret
from stepsight.hub.errors import NotFoundError
from stepsight.hub.types import StrictModel

routes = ApiRoutes("shares")
COLLECTION = "/workspaces/{workspace}/instances/{instance}/shares"


class NewShare(StrictModel):
    expires_in_seconds: int = Field(7 * 24 * 3600, ge=1, le=YEAR_S, strict=True)


class ShareView(BaseModel):
    id: str
    owner: str
    created_at: datetime
    expires_at: datetime


class IssuedShare(ShareView):
    url: str = Field(description="Its path. Shown only this once")
    link: Link


@routes.get(COLLECTION, Permission.CREATOR)
def list_shares(context: RequestContext, query: Annotated[PageQuery, Query()]) -> Page[ShareView]:
    unexpired = select(Share).where(Share.instance_id == context.instance.id, Share.expires_at > clock.now())
    return paginate(context.session, unexpired.order_by(Share.created_at.desc()), query, _view)


@routes.post(COLLECTION, Permission.CREATOR)
def create_share(context: RequestContext, body: NewShare) -> IssuedShare:
    link, expires_at = new_secret("ssl"), clock.now() + body.expires_in_seconds
    share = Share(instance_id=context.instance.id, owner=context.user, digest=digest(link), expires_at=expires_at)
    context.session.add(share)
    context.session.flush()
    context.detail = share.id
    path = f"/s/{link}/"
    return IssuedShare(**dict(_view(share)), url=path, link=context.config.link(path))


@routes.delete(COLLECTION + "/{share}", Permission.CREATOR)
def revoke_share(context: RequestContext, share: str) -> None:
    found = context.session.scalar(select(Share).filter_by(id=lookup_key(share), instance_id=context.instance.id))
    if found is None:
        raise NotFoundError(f"{context.instance.name} has no share link with that id.")
    context.session.delete(found)
    context.target, context.detail = str(context.instance.name), share


def _view(share: Share) -> ShareView:
    created_at, expires_at = to_datetime(share.created_at), to_datetime(share.expires_at)
    return ShareView(id=share.id, owner=share.owner.name, created_at=created_at, expires_at=expires_at)
