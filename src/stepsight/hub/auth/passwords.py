"""Passwords, and the throttle on guessing them."""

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
from stepsight.hub.db.tables import Guess, User
from stepsight.hub.db.vault import new_secret
from stepsight.hub.errors import ThrottledError

SHORTEST_PASSWORD = 10
GUESS_WINDOW_S = 300
# The first stops guessing without letting one address lock a colleague out; the others stop spraying and swarms.
MOST_GUESSES_BY_PAIR, MOST_GUESSES_BY_ADDRESS, MOST_GUESSES_BY_USER = 5, 30, 50

_hasher = PasswordHasher()
# Each hash takes 64 MiB.
_hashing = threading.Semaphore(2)


def hash_password(password: str) -> str:
    with _hashing:
        return _hasher.hash(_normalised(password))


def check_password(database: Database, name: str, password: str, address: str) -> str | None:
    """The hash that matched, if one did. A guess counts before it is checked, so parallel ones gain nothing."""
    source = _source(address)
    with database.write() as session:
        _count_guess(session, name, source)
        known = session.scalar(select(User.password_hash).where(User.name == name, ~User.disabled))
    try:
        # An unknown name takes as long as a known one.
        against = known or _decoy()
        with _hashing:
            _hasher.verify(against, _normalised(password))
    except VerificationError:
        known = None
    with database.write() as session:
        if known:
            session.execute(delete(Guess).where(Guess.user_name == name, Guess.address == source))
        else:
            # People type passwords into the name field, so an unknown name is not written down.
            target = session.scalar(select(User.name).where(User.name == name)) or "(unknown user)"
            audit.record(session, "check_password", target, address=address, outcome="refused")
    return known


def _count_guess(session: Session, name: str, source: str) -> None:
    now = clock.now()
    session.execute(delete(Guess).where(Guess.at <= now - GUESS_WINDOW_S))
    by_user, by_address = Guess.user_name == name, Guess.address == source
    limits = {by_user & by_address: MOST_GUESSES_BY_PAIR, by_address: MOST_GUESSES_BY_ADDRESS}
    for which, most in (*limits.items(), (by_user, MOST_GUESSES_BY_USER)):
        if oldest := session.scalar(select(Guess.at).where(which).order_by(Guess.at.desc()).offset(most - 1).limit(1)):
            wait = math.ceil(oldest + GUESS_WINDOW_S - now)
            raise ThrottledError(
                f"Too many wrong passwords. Try again in {wait} s.", headers={"Retry-After": str(wait)}
            )
    session.add(Guess(user_name=name, address=source, at=now))


def _source(address: str) -> str:
    """One IPv6 customer has a whole /64."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))


@functools.cache
def _decoy() -> str:
    return hash_password(new_secret("decoy"))


def _normalised(password: str) -> bytes:
    """Keyboards differ in how they spell an accent."""
    return unicodedata.normalize("NFKC", password).encode(errors="surrogatepass")
