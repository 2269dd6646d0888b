"""API tokens."""

from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field
from sqlalchemy import or_, select, update

from stepsight.hub.api.routing import ApiRoutes, RequestContext
from stepsight.hub.api.schemas import Page, PageQuery, Seconds, paginate, to_datetime, to_optional_datetime
from stepsight.hub.auth import accounts
from stepsight.hub.auth.access import Permission, lookup_key
from stepsight.hub.db import clock
from stepsight.hub.db.tables import Token
from stepsight.hub.errors import NotFoundError
from stepsight.hub.types import Line, StrictModel

routes = ApiRoutes("accounts")


class NewToken(StrictModel):
    name: Line = ""
    expires_in_seconds: Seconds | None = None


class TokenView(BaseModel):
    id: str
    name: str
    created_at: datetime
    expires_at: datetime | None


class IssuedToken(TokenView):
    token: str = Field(description="Shown only this once")


@routes.get("/users/{user}/tokens", Permission.SELF)
def list_tokens(context: RequestContext, query: Annotated[PageQuery, Query()]) -> Page[TokenView]:
    unexpired = or_(Token.expires_at.is_(None), Token.expires_at > clock.now())
    tokens = select(Token).where(
        Token.user_id == context.account.id, Token.kind != "session", ~Token.revoked, unexpired
    )
    return paginate(context.session, tokens.order_by(Token.created_at.desc()), query, _token_view)


@routes.post("/users/{user}/tokens", Permission.SELF)
def create_token(context: RequestContext, body: NewToken) -> IssuedToken:
    token, secret = accounts.issue_token(context.session, context.account, "api", body.name, body.expires_in_seconds)
    context.detail = token.id
    return IssuedToken(**dict(_token_view(token)), token=secret)


@routes.delete("/users/{user}/tokens/{token}", Permission.SELF)
def revoke_token(context: RequestContext, token: str) -> None:
    # Keep the row, so that a revoked token that is still in the hub's environment is not treated as new.
    revoking = update(Token).where(Token.id == lookup_key(token), Token.user_id == context.account.id, ~Token.revoked)
    if not context.session.scalar(revoking.values(revoked=True).returning(Token.id)):
        raise NotFoundError(f"{context.account.name} has no token with that id. An id looks like token-0123456789ab.")
    context.target, context.detail = context.account.name, token


def _token_view(token: Token) -> TokenView:
    expires_at = to_optional_datetime(token.expires_at)
    return TokenView(id=token.id, name=token.name, created_at=to_datetime(token.created_at), expires_at=expires_at)
