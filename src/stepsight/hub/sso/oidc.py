"""The talk with an OpenID Connect provider: the authorisation code flow, with PKCE. Authlib checks the ID token."""

import contextlib
import functools
import logging
import ssl
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from joserfc.errors import JoseError

from stepsight.hub.config.schema import Oidc
from stepsight.hub.errors import BadUpstreamError

ANSWERS_WITHIN_S = 10
LONGEST_SUBJECT = 255
# Of userinfo, by RFC 6750. AD FS and Entra answer so if the access token is for another audience. Neither has more to
# tell there than in the ID token.
REFUSALS = (400, 401, 403)
# Authlib meets a reply of the wrong shape with whichever built-in error comes first.
MALFORMED = (ValueError, RuntimeError, AttributeError, TypeError, KeyError)
FAULTS = (httpx2.HTTPError, httpx2.InvalidURL, AuthlibBaseError, JoseError, OSError, *MALFORMED)

logger = logging.getLogger("stepsight")


class Person(NamedTuple):
    """As the provider describes them. Only `subject` says who they are: a name can pass to someone else."""

    subject: str
    name: str
    is_name_proven: bool
    groups: list[str]
    groups_in_token: bool = False
    userinfo_refusal: str | None = None
    """Set if their groups matter, the ID token has none, and the provider would say no more."""


class Provider:
    """Made for each step of a sign-in, so that new keys and endpoints at the provider count at once."""

    def __init__(self, settings: Oidc, client_secret: str, redirect_uri: str) -> None:
        self._settings, self._redirect_uri = settings, redirect_uri
        with self._explaining():
            trust = _trusted_authorities()
        self._client = OAuth().register(
            "provider",
            client_id=settings.client_id,
            client_secret=client_secret or None,
            issuer=settings.issuer,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": " ".join(dict.fromkeys(["openid", *settings.scopes])),
                "code_challenge_method": "S256",
                "verify": trust,
                "timeout": ANSWERS_WITHIN_S,
                "trust_env": settings.issuer.startswith("https:"),  # No proxy lies between us and localhost.
            },
        )

    async def begin(self) -> dict[str, str]:
        """The `url` to send the browser to, and the `state`, `nonce` and `code_verifier` to keep until it is back."""
        with self._explaining():
            return dict(await self._client.create_authorization_url(self._redirect_uri))

    async def finish(self, code: str, begun: Mapping[str, str]) -> Person:
        settings = self._settings
        with self._explaining():
            metadata = await self._client.load_server_metadata()
            methods = metadata.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
            if self._client.client_secret and "client_secret_basic" not in methods:
                self._client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
            token = await self._client.fetch_access_token(
                self._redirect_uri, code=code, code_verifier=begun["code_verifier"]
            )
            token["userinfo"] = claims = await self._client.parse_id_token(token, nonce=begun["nonce"])
            if claims is None:
                raise ValueError("it gave no ID token")
            missing = [name for name in _wanted_claims(settings) if _claim(claims, name) is None]
            in_token, refusal = _claim(claims, settings.groups_claim) is not None, None
            if missing and "userinfo_endpoint" in metadata:
                try:
                    claims = {**await self._client.userinfo(token=token), **claims}
                except httpx2.HTTPStatusError as error:
                    if error.response.status_code not in REFUSALS:
                        raise
                    if settings.groups_claim in missing:
                        refusal = f"status {error.response.status_code} at {error.request.url.path}"
            return _person(settings, claims)._replace(groups_in_token=in_token, userinfo_refusal=refusal)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except FAULTS as error:
            if isinstance(error, httpx2.TransportError):
                problem = f"cannot be reached from the hub: {str(error) or 'it does not answer'}"
            elif isinstance(error, httpx2.HTTPStatusError):
                problem = f"answered with status {error.response.status_code} at {error.request.url.path}"
            elif isinstance(error, OSError):
                problem = f"was not asked, since the certificates of SSL_CERT_FILE cannot be read: {error}"
            else:
                problem = f"did not complete the sign-in: {error}"
            message = f"The identity provider at {self._settings.issuer} {problem[:500].rstrip('.')}."
            logger.warning("%s", message)
            raise BadUpstreamError(f"{message} If this goes on, tell the hub's admin.") from None


@functools.cache
def _trusted_authorities() -> ssl.SSLContext:
    """Authlib makes a client for each request, and each would read the certificates again on the event loop."""
    return httpx2.create_ssl_context()


def _wanted_claims(settings: Oidc) -> list[str]:
    proof = ["email_verified"] if settings.name_claim == "email" else []
    return [settings.name_claim, *proof, *([settings.groups_claim] if settings.uses_groups else [])]


def _person(settings: Oidc, claims: Mapping[str, Any]) -> Person:
    subject, name = claims["sub"], _claim(claims, settings.name_claim)
    if not isinstance(subject, str) or not 0 < len(subject) <= LONGEST_SUBJECT or not subject.isprintable():
        raise ValueError("its id for the user is malformed")
    try:
        groups = _groups(settings, claims)
    except ValueError:
        if settings.uses_groups:
            raise
        groups = []
    is_proven = settings.name_claim != "email" or claims.get("email_verified", True) in (True, "true")
    return Person(f"{settings.issuer} {subject}", name if isinstance(name, str) else "", is_proven, groups)


def _groups(settings: Oidc, claims: Mapping[str, Any]) -> list[str]:
    groups = _claim(claims, settings.groups_claim)
    if groups is None and settings.groups_claim in (claims.get("_claim_names") or ()):
        # As Microsoft Entra does beyond 200 groups. Taking that for no groups would take every role away.
        raise ValueError("it left out the groups, as too many. Have it send only those that the hub needs")
    groups = [groups] if isinstance(groups, str) else groups or []
    if not isinstance(groups, list) or not all(isinstance(group, str) for group in groups):
        raise ValueError(f"the claim {settings.groups_claim!r} is not a list of names")
    return sorted(set(groups))


def _claim(claims: Any, name: str) -> Any:
    """A dot reaches into an object, as in Keycloak's `realm_access.roles`, unless a claim has that very name."""
    if not isinstance(claims, Mapping):
        return None
    outer, dot, inner = name.partition(".")
    return claims.get(name) if name in claims or not dot else _claim(claims.get(outer), inner)
