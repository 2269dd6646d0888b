"""Encrypts credentials with the hub's key, derives secrets from that key, and hashes tokens."""

import hashlib
import hmac
import json
import secrets

from cryptography.fernet import Fernet


class Vault:
    def __init__(self, key: bytes) -> None:
        self._key, self._fernet = key, Fernet(key)

    def encrypt(self, keys: dict[str, str]) -> str:
        return self._fernet.encrypt(json.dumps(keys).encode()).decode()

    def decrypt(self, sealed: str) -> dict[str, str]:
        keys: dict[str, str] = json.loads(self._fernet.decrypt(sealed))
        return keys

    def dashboard_secret(self, instance_id: str, generation: int) -> str:
        """The secret that a dashboard accepts. It changes at each launch and is never stored."""
        # Running pods hold secrets derived from this text, so it must not change.
        return self._derive(f"board {instance_id} {generation}")

    def csrf_token(self, session_id: str) -> str:
        return self._derive(f"csrf {session_id}")

    @property
    def fingerprint(self) -> str:
        return self._derive("fingerprint")

    def _derive(self, purpose: str) -> str:
        return hmac.new(self._key, purpose.encode(), "sha256").hexdigest()


def new_secret(prefix: str) -> str:
    """The prefix tells people and leak scanners what kind of secret this is."""
    return f"{prefix}_{secrets.token_urlsafe(32)}"


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
