"""API tokens."""

from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field
from sqlalchemy import or_, select, update

from stepsight.hub.api.routing import Call, RouteGroup
from stepsight.hub.api.schemas import Page, Paging, Seconds, moment, moment_or_none, paged
from stepsight.hub.auth import accounts
from stepsight.hub.auth.access import Need, as_key
from stepsight.hub.db import clock
from stepsight.hub.db.tables import Token
from stepsight.hub.errors import NotFoundError
from stepsight.hub.types import Line, Strict

routes = RouteGroup("accounts")


class NewToken(Strict):
    name: Line = ""
    expires_in_seconds: Seconds | None = None


class TokenView(BaseModel):
    id: str
    name: str
    created_at: datetime
    expires_at: datetime | None


class IssuedToken(TokenView):
    token: str = Field(description="Shown only this once")


@routes.get("/users/{user}/tokens", Need.SELF)
def list_tokens(call: Call, query: Annotated[Paging, Query()]) -> Page[TokenView]:
    lasting = or_(Token.expires_at.is_(None), Token.expires_at > clock.now())
    tokens = select(Token).where(Token.user_id == call.account.id, Token.kind != "session", ~Token.revoked, lasting)
    return paged(call.session, tokens.order_by(Token.created_at.desc()), query, _token_view)


@routes.post("/users/{user}/tokens", Need.SELF)
def create_token(call: Call, body: NewToken) -> IssuedToken:
    token, secret = accounts.issue_token(call.session, call.account, "api", body.name, body.expires_in_seconds)
    call.detail = token.id
    return IssuedToken(**dict(_token_view(token)), token=secret)


@routes.delete("/users/{user}/tokens/{token}", Need.SELF)
def revoke_token(call: Call, token: str) -> None:
    # The row stays, so that a revoked token which is still in the hub's environment is not taken for a new one.
    revoking = update(Token).where(Token.id == as_key(token), Token.user_id == call.account.id, ~Token.revoked)
    if not call.session.scalar(revoking.values(revoked=True).returning(Token.id)):
        raise NotFoundError(f"{call.account.name} has no token with that id. An id looks like token-0123456789ab.")
    call.target, call.detail = call.account.name, token


def _token_view(token: Token) -> TokenView:
    expires_at = moment_or_none(token.expires_at)
    return TokenView(id=token.id, name=token.name, created_at=moment(token.created_at), expires_at=expires_at)
