"""One cluster's API server: connecting to it, pacing our calls, and telling its refusals from its outages."""

import asyncio
import contextlib
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

import httpx2
import msgspec
from lightkube import ApiError, AsyncClient, ConfigError, KubeConfig
from lightkube.config.kubeconfig import SingleConfig

from stepsight.hub.backends.base import Key
from stepsight.hub.backends.kubernetes.names import pod_name
from stepsight.hub.backends.kubernetes.pod_status import quoted
from stepsight.hub.backends.kubernetes.pods import CONTAINER
from stepsight.hub.backends.protocol import shown_log
from stepsight.hub.config.kubernetes import Cluster
from stepsight.model.errors import StepsightError

Result = TypeVar("Result")
CALLS_AT_ONCE = 8
# Longer than an admission webhook may take.
TIMEOUT = httpx2.Timeout(35, connect=5)
FIRST_PAUSE_S, LONGEST_PAUSE_S, LONGEST_RETRY_AFTER_S = 0.25, 8.0, 60
# The whole server's trouble. A 500 may be that of one webhook or one kubelet.
OUTAGE_CODES = (401, 429, 502, 503, 504)
LOG_LINES, LOG_WITHIN_S = 400, 5


class CallError(Exception):
    def __init__(
        self, message: str, code: int | None = None, reason: str | None = None, retry_after_s: float = 0
    ) -> None:
        """Without a code, no answer came. `reason` is the API's own word, such as NotFound."""
        super().__init__(message)
        self.code, self.reason, self.retry_after_s = code, reason, retry_after_s

    @property
    def is_outage(self) -> bool:
        return self.code is None or self.code in OUTAGE_CODES

    @property
    def lacks_access(self) -> bool:
        """As opposed to an admission plugin's 403, which is about the object."""
        return self.code == 403 and " cannot " in str(self) and "resource" in str(self)


@contextlib.contextmanager
def call_errors() -> Iterator[None]:
    try:
        yield
    except httpx2.HTTPStatusError as error:
        status = error.status if isinstance(error, ApiError) else None
        # An error in a watch's stream has no response.
        code = error.response.status_code if error.response else status.code if status else None
        wait = error.response.headers.get("retry-after", "") if error.response else ""
        message = (status and status.message) or f"HTTP status {code}"
        retry_after_s = min(int(wait), LONGEST_RETRY_AFTER_S) if wait.isdecimal() else 0
        raise CallError(quoted(message), code, status.reason if status else None, retry_after_s) from None
    except (httpx2.HTTPError, OSError, ConfigError, msgspec.DecodeError) as error:
        raise CallError(quoted(str(error) or type(error).__name__)) from None


def pause_after(failures: int, longest_s: float = LONGEST_PAUSE_S) -> float:
    """Spread out, so that those who failed together do not come back together."""
    return min(FIRST_PAUSE_S * 2.0 ** min(failures, 16), longest_s) * random.uniform(0.7, 1)


def read_access(cluster: Cluster) -> SingleConfig:
    """Never from $KUBECONFIG or ~/.kube/config: they point at whichever cluster their owner used last."""
    try:
        if cluster.kubeconfig is None:
            access = KubeConfig.from_service_account().get()
        else:
            access = KubeConfig.from_file(cluster.kubeconfig).get(cluster.context)
        if access is None or access.user is None:
            raise ConfigError("its context names no user")
        if not access.cluster.server.startswith(("https://", "http://")):
            raise ConfigError("its server must look like https://host:6443")
        AsyncClient(access, trust_env=False)  # Reads the certificates.
    except Exception as error:  # lightkube lets out whatever its parsers raise.
        if cluster.kubeconfig is None:
            raise StepsightError(
                f"The hub is not in a pod with a service account, so the region {cluster.region} needs a kubeconfig "
                "in kubernetes.clusters."
            ) from None
        # YAML's complaint quotes the file, which holds credentials.
        cause = str(error) if isinstance(error, (ConfigError, OSError)) else "it is not a valid kubeconfig"
        raise StepsightError(
            f"Cannot use {cluster.kubeconfig} for the region {cluster.region}: {quoted(cause)}"
        ) from None
    return access


class Api:
    def __init__(self, region: str, access: SingleConfig) -> None:
        self.region, self._access = region, access
        self.client = self.new_client()
        self.priority_classes: set[str] = set()
        """Those known to exist."""
        self._turns, self._log_turns = asyncio.Semaphore(CALLS_AT_ONCE), asyncio.Semaphore(CALLS_AT_ONCE)
        self._failures, self._resume_at = 0, 0.0

    def new_client(self) -> AsyncClient:
        """A watch holds a connection, and one client has only a hundred."""
        return AsyncClient(self._access, timeout=TIMEOUT, field_manager="stepsight", trust_env=False)

    async def call(self, make: Callable[[AsyncClient], Awaitable[Result]]) -> Result:
        """Once. While the server is down or throttles us, all callers wait together, however many they are."""
        async with self._turns:
            while (wait := self._resume_at - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            try:
                with call_errors():
                    result = await make(self.client)
            except CallError as error:
                if error.is_outage and time.monotonic() >= self._resume_at:
                    self._resume_at = time.monotonic() + max(error.retry_after_s, pause_after(self._failures))
                    self._failures += 1
                raise
            self._failures = 0
            return result

    async def read_log(self, namespace: str, key: Key) -> str:
        """It comes from a kubelet, which may be down, so it does not queue with other calls."""
        with call_errors():
            async with asyncio.timeout(LOG_WITHIN_S), self._log_turns:
                lines = self.client.log(pod_name(key), namespace=namespace, container=CONTAINER, tail_lines=LOG_LINES)
                return shown_log("".join([line async for line in lines]))

    def explain(self, error: CallError, namespace: str) -> str:
        """Always as something to wait for."""
        if error.lacks_access or error.code == 404:
            return (
                f"Waiting for access to the namespace {namespace}. An operator must create it, and bind the role "
                f"stepsight-workspace to the hub's account there. The cluster says: {error}"
            )
        if error.code == 429:
            return f"Waiting for the cluster of the region {self.region}, which throttles the hub."
        if excess := str(error).partition("exceeded quota: ")[2]:
            return f"Waiting for room in a quota of the namespace {namespace}: {excess}"
        return f"Waiting for the cluster of the region {self.region}: {error}"
