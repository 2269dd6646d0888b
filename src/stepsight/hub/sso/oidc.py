"""The OpenID Connect client: the authorisation code flow with PKCE. Authlib checks the ID token."""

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

from stepsight.hub.config.schema import OidcConfig
from stepsight.hub.errors import BadUpstreamError

PROVIDER_TIMEOUT_S = 10
MAX_SUBJECT_LENGTH = 255
# The userinfo endpoint's error statuses (RFC 6750). AD FS and Entra return them if the access token is for another
# audience. Their userinfo has no more claims than their ID token.
USERINFO_REJECTIONS = (400, 401, 403)
# Authlib raises any of these built-in errors on a malformed reply.
MALFORMED = (ValueError, RuntimeError, AttributeError, TypeError, KeyError)
PROVIDER_ERRORS = (httpx2.HTTPError, httpx2.InvalidURL, AuthlibBaseError, JoseError, OSError, *MALFORMED)

logger = logging.getLogger("stepsight")


class Identity(NamedTuple):
    """A user as the provider describes them. Only `subject` identifies them, because a name can be reassigned."""

    subject: str
    name: str
    is_name_verified: bool
    groups: list[str]
    groups_in_token: bool = False
    userinfo_error: str | None = None
    """Set if groups are needed, the ID token has none, and the userinfo request was rejected."""


class Provider:
    """Created for each step of a sign-in, so that new keys and endpoints at the provider take effect at once."""

    def __init__(self, settings: OidcConfig, client_secret: str, redirect_uri: str) -> None:
        self._settings, self._redirect_uri = settings, redirect_uri
        with self._translating_errors():
            trust = _ssl_context()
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
                "timeout": PROVIDER_TIMEOUT_S,
                # Plain HTTP is only allowed for localhost, which needs no proxy.
                "trust_env": settings.issuer.startswith("https:"),
            },
        )

    async def begin(self) -> dict[str, str]:
        """Returns the `url` to redirect to, and the `state`, `nonce` and `code_verifier` to keep for the callback."""
        with self._translating_errors():
            return dict(await self._client.create_authorization_url(self._redirect_uri))

    async def finish(self, code: str, pending: Mapping[str, str]) -> Identity:
        settings = self._settings
        with self._translating_errors():
            metadata = await self._client.load_server_metadata()
            methods = metadata.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
            if self._client.client_secret and "client_secret_basic" not in methods:
                self._client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
            token = await self._client.fetch_access_token(
                self._redirect_uri, code=code, code_verifier=pending["code_verifier"]
            )
            token["userinfo"] = claims = await self._client.parse_id_token(token, nonce=pending["nonce"])
            if claims is None:
                raise ValueError("it gave no ID token")
            missing = [name for name in _wanted_claims(settings) if _claim(claims, name) is None]
            in_token, rejection = _claim(claims, settings.groups_claim) is not None, None
            if missing and "userinfo_endpoint" in metadata:
                try:
                    claims = {**await self._client.userinfo(token=token), **claims}
                except httpx2.HTTPStatusError as error:
                    if error.response.status_code not in USERINFO_REJECTIONS:
                        raise
                    if settings.groups_claim in missing:
                        rejection = f"status {error.response.status_code} at {error.request.url.path}"
            return _identity(settings, claims)._replace(groups_in_token=in_token, userinfo_error=rejection)

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except PROVIDER_ERRORS as error:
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
            raise BadUpstreamError(f"{message} If this keeps happening, tell the hub's admin.") from None


@functools.cache
def _ssl_context() -> ssl.SSLContext:
    """Cached, because Authlib makes a client per request, and each would block the event loop to load certificates."""
    return httpx2.create_ssl_context()


def _wanted_claims(settings: OidcConfig) -> list[str]:
    proof = ["email_verified"] if settings.name_claim == "email" else []
    return [settings.name_claim, *proof, *([settings.groups_claim] if settings.uses_groups else [])]


def _identity(settings: OidcConfig, claims: Mapping[str, Any]) -> Identity:
    subject, name = claims["sub"], _claim(claims, settings.name_claim)
    if not isinstance(subject, str) or not 0 < len(subject) <= MAX_SUBJECT_LENGTH or not subject.isprintable():
        raise ValueError("its id for the user is malformed")
    try:
        groups = _groups(settings, claims)
    except ValueError:
        if settings.uses_groups:
            raise
        groups = []
    is_verified = settings.name_claim != "email" or claims.get("email_verified", True) in (True, "true")
    return Identity(f"{settings.issuer} {subject}", name if isinstance(name, str) else "", is_verified, groups)


def _groups(settings: OidcConfig, claims: Mapping[str, Any]) -> list[str]:
    groups = _claim(claims, settings.groups_claim)
    if groups is None and settings.groups_claim in (claims.get("_claim_names") or ()):
        # Microsoft Entra omits the claim beyond 200 groups. Reading that as no groups would remove all of the user's
        # roles.
        raise ValueError(
            "it left out the groups because there are too many. Configure it to send only those that the hub needs"
        )
    groups = [groups] if isinstance(groups, str) else groups or []
    if not isinstance(groups, list) or not all(isinstance(group, str) for group in groups):
        raise ValueError(f"the claim {settings.groups_claim!r} is not a list of names")
    return sorted(set(groups))


def _claim(claims: Any, name: str) -> Any:
    """A dotted name is a path, as in Keycloak's `realm_access.roles`, unless a claim has exactly that name."""
    if not isinstance(claims, Mapping):
        return None
    outer, dot, inner = name.partition(".")
    return claims.get(name) if name in claims or not dot else _claim(claims.get(outer), inner)
