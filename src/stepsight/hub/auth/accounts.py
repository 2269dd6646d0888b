"""Issues tokens, and creates the first admin."""

import re
from collections.abc import Callable

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from stepsight.hub.auth.passwords import MIN_PASSWORD_LENGTH, hash_password
from stepsight.hub.config.environment import ADMIN_PASSWORD, ADMIN_TOKEN
from stepsight.hub.db import audit, clock
from stepsight.hub.db.database import Database
from stepsight.hub.db.tables import Token, User
from stepsight.hub.db.vault import digest, new_secret
from stepsight.model.errors import StepsightError

FIRST_ADMIN = "admin"


def issue_token(session: Session, user: User, kind: str, name: str, lasts_s: float | None) -> tuple[Token, str]:
    secret, now = new_secret("sst"), clock.now()
    session.execute(delete(Token).where(Token.user_id == user.id, Token.kind == "session", Token.expires_at < now))
    token = Token(user_id=user.id, kind=kind, name=name, digest=digest(secret), expires_at=lasts_s and now + lasts_s)
    session.add(token)
    session.flush()
    return token, secret


def ensure_admin(
    database: Database, token: str | None, password: str | None, announce: Callable[[str, str], None]
) -> None:
    """Create the first admin. A `token` that is new to the hub also restores that account after a lock-out."""
    if token and not re.fullmatch(r"[!-~]+", token):
        raise StepsightError(f"{ADMIN_TOKEN} must be printable ASCII without spaces.")
    if password and len(password) < MIN_PASSWORD_LENGTH:
        raise StepsightError(f"{ADMIN_PASSWORD} must have at least {MIN_PASSWORD_LENGTH} characters.")
    with database.write() as session:
        admin = session.scalar(select(User).where(User.name == FIRST_ADMIN))
        if admin is None:
            session.add(admin := User(name=FIRST_ADMIN, admin=True))
            session.flush()
            audit.record(session, "create_user", FIRST_ADMIN)
            # Print the secrets before the commit. If the hub is killed in between, the next start makes new ones.
            if not token:
                announce("token", issue_token(session, admin, "api", "first start", None)[1])
            if not token and not password:
                announce("password", password := new_secret("pw")[:23])
        if password and not admin.password_hash:
            admin.password_hash = hash_password(password)
        if token and not session.scalar(select(Token.id).where(Token.digest == digest(token))):
            session.execute(update(Token).where(Token.kind == "environment").values(revoked=True))
            session.add(Token(user_id=admin.id, kind="environment", name="environment", digest=digest(token)))
            admin.admin, admin.disabled = True, False
            audit.record(session, "create_token", FIRST_ADMIN, detail=f"From {ADMIN_TOKEN}")
