"""Secrets: what is sealed with the hub's key, derived from it, or kept only as a digest."""

import hashlib
import hmac
import json
import secrets

from cryptography.fernet import Fernet


class Vault:
    def __init__(self, key: bytes) -> None:
        self._key, self._fernet = key, Fernet(key)

    def seal(self, keys: dict[str, str]) -> str:
        return self._fernet.encrypt(json.dumps(keys).encode()).decode()

    def unseal(self, sealed: str) -> dict[str, str]:
        keys: dict[str, str] = json.loads(self._fernet.decrypt(sealed))
        return keys

    def board_secret(self, instance_id: str, generation: int) -> str:
        """New at each launch, and stored nowhere."""
        return self._derive(f"board {instance_id} {generation}")

    def csrf_token(self, session_id: str) -> str:
        return self._derive(f"csrf {session_id}")

    @property
    def fingerprint(self) -> str:
        return self._derive("fingerprint")

    def _derive(self, purpose: str) -> str:
        return hmac.new(self._key, purpose.encode(), "sha256").hexdigest()


def new_secret(prefix: str) -> str:
    """The prefix tells a person, or a scanner for leaks, what it opens."""
    return f"{prefix}_{secrets.token_urlsafe(32)}"


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
