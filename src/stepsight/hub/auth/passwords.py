"""Password hashing, and the rate limit on failed attempts."""

import functools
import ipaddress
import math
import threading
import unicodedata

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from stepsight.hub.db import audit, clock
from stepsight.hub.db.database import Database
from stepsight.hub.db.tables import LoginAttempt, User
from stepsight.hub.db.vault import new_secret
from stepsight.hub.errors import ThrottledError

MIN_PASSWORD_LENGTH = 10
ATTEMPT_WINDOW_S = 300
# Chosen by judgement. The limit for one user at one address stops guessing without locking that user out elsewhere. The
# other two stop password spraying and distributed attacks.
MAX_ATTEMPTS_BY_PAIR, MAX_ATTEMPTS_BY_ADDRESS, MAX_ATTEMPTS_BY_USER = 5, 30, 50

_hasher = PasswordHasher()
# Each hash takes 64 MiB.
_hashing = threading.Semaphore(2)


def hash_password(password: str) -> str:
    with _hashing:
        return _hasher.hash(_normalised(password))


def check_password(database: Database, name: str, password: str, address: str) -> str | None:
    """Returns the matching hash, if any. An attempt is counted before it is checked, so parallel ones count too."""
    source = _source(address)
    with database.write() as session:
        _count_attempt(session, name, source)
        known = session.scalar(select(User.password_hash).where(User.name == name, ~User.disabled))
    try:
        # Hash even for an unknown name, so that timing does not reveal which users exist.
        against = known or _dummy_hash()
        with _hashing:
            _hasher.verify(against, _normalised(password))
    except VerificationError:
        known = None
    with database.write() as session:
        if known:
            session.execute(delete(LoginAttempt).where(LoginAttempt.user_name == name, LoginAttempt.address == source))
        else:
            # People type passwords into the name field, so an unknown name is not logged.
            target = session.scalar(select(User.name).where(User.name == name)) or "(unknown user)"
            audit.record(session, "check_password", target, address=address, outcome="refused")
    return known


def _count_attempt(session: Session, name: str, source: str) -> None:
    now = clock.now()
    session.execute(delete(LoginAttempt).where(LoginAttempt.at <= now - ATTEMPT_WINDOW_S))
    by_user, by_address = LoginAttempt.user_name == name, LoginAttempt.address == source
    limits = {by_user & by_address: MAX_ATTEMPTS_BY_PAIR, by_address: MAX_ATTEMPTS_BY_ADDRESS}
    for which, most in (*limits.items(), (by_user, MAX_ATTEMPTS_BY_USER)):
        if oldest := session.scalar(
            select(LoginAttempt.at).where(which).order_by(LoginAttempt.at.desc()).offset(most - 1).limit(1)
        ):
            wait = math.ceil(oldest + ATTEMPT_WINDOW_S - now)
            raise ThrottledError(
                f"Too many wrong passwords. Try again in {wait} s.", headers={"Retry-After": str(wait)}
            )
    session.add(LoginAttempt(user_name=name, address=source, at=now))


def _source(address: str) -> str:
    """Groups IPv6 addresses by /64, because one customer gets a whole /64."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))


@functools.cache
def _dummy_hash() -> str:
    return hash_password(new_secret("decoy"))


def _normalised(password: str) -> bytes:
    """Keyboards differ in how they encode accented letters."""
    return unicodedata.normalize("NFKC", password).encode(errors="surrogatepass")
