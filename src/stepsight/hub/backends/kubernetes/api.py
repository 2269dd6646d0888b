"""The client for one cluster's API server: connecting, rate limiting, and telling rejections from outages."""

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

from stepsight.hub.backends.base import DashboardKey
from stepsight.hub.backends.kubernetes.names import pod_name
from stepsight.hub.backends.kubernetes.pod_status import quoted
from stepsight.hub.backends.kubernetes.pods import CONTAINER
from stepsight.hub.backends.protocol import clean_log
from stepsight.hub.config.kubernetes import ClusterConfig
from stepsight.model.errors import StepsightError

Result = TypeVar("Result")
CALLS_AT_ONCE = 8
# Longer than an admission webhook may take.
TIMEOUT = httpx2.Timeout(35, connect=5)
FIRST_PAUSE_S, MAX_PAUSE_S, MAX_RETRY_AFTER_S = 0.25, 8.0, 60
# These mean that the whole server is in trouble. A 500 may come from a single webhook or kubelet.
OUTAGE_CODES = (401, 429, 502, 503, 504)
LOG_LINES, LOG_TIMEOUT_S = 400, 5


class ApiCallError(Exception):
    def __init__(
        self, message: str, code: int | None = None, reason: str | None = None, retry_after_s: float = 0
    ) -> None:
        """`code` is None if there was no reply. `reason` is the API's own, such as NotFound."""
        super().__init__(message)
        self.code, self.reason, self.retry_after_s = code, reason, retry_after_s

    @property
    def is_outage(self) -> bool:
        return self.code is None or self.code in OUTAGE_CODES

    @property
    def lacks_access(self) -> bool:
        """Whether RBAC denied the call. An admission plugin also returns 403, but about the object."""
        return self.code == 403 and " cannot " in str(self) and "resource" in str(self)


@contextlib.contextmanager
def translating_errors() -> Iterator[None]:
    try:
        yield
    except httpx2.HTTPStatusError as error:
        status = error.status if isinstance(error, ApiError) else None
        # An error in a watch's stream has no response.
        code = error.response.status_code if error.response else status.code if status else None
        wait = error.response.headers.get("retry-after", "") if error.response else ""
        message = (status and status.message) or f"HTTP status {code}"
        retry_after_s = min(int(wait), MAX_RETRY_AFTER_S) if wait.isdecimal() else 0
        raise ApiCallError(quoted(message), code, status.reason if status else None, retry_after_s) from None
    except (httpx2.HTTPError, OSError, ConfigError, msgspec.DecodeError) as error:
        raise ApiCallError(quoted(str(error) or type(error).__name__)) from None


def backoff_delay(failures: int, longest_s: float = MAX_PAUSE_S) -> float:
    """Exponential backoff with jitter, so that callers that failed together do not retry together."""
    return min(FIRST_PAUSE_S * 2.0 ** min(failures, 16), longest_s) * random.uniform(0.7, 1)


def load_kubeconfig(cluster: ClusterConfig) -> SingleConfig:
    """Ignores $KUBECONFIG and ~/.kube/config, which point at whichever cluster their owner used last."""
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
    except Exception as error:  # lightkube passes on any error of its parsers.
        if cluster.kubeconfig is None:
            raise StepsightError(
                f"The hub is not in a pod with a service account, so the region {cluster.region} needs a kubeconfig "
                "in kubernetes.clusters."
            ) from None
        # A YAML error quotes the file, which contains credentials.
        cause = str(error) if isinstance(error, (ConfigError, OSError)) else "it is not a valid kubeconfig"
        raise StepsightError(
            f"Cannot use {cluster.kubeconfig} for the region {cluster.region}: {quoted(cause)}"
        ) from None
    return access


class ClusterApi:
    def __init__(self, region: str, access: SingleConfig) -> None:
        self.region, self._access = region, access
        self.client = self.new_client()
        self.priority_classes: set[str] = set()
        """The PriorityClasses that are known to exist."""
        self._call_slots, self._log_slots = asyncio.Semaphore(CALLS_AT_ONCE), asyncio.Semaphore(CALLS_AT_ONCE)
        self._failures, self._resume_at = 0, 0.0

    def new_client(self) -> AsyncClient:
        """Each namespace needs its own client: a watch holds a connection, and a client has only 100."""
        return AsyncClient(self._access, timeout=TIMEOUT, field_manager="stepsight", trust_env=False)

    async def call(self, make: Callable[[AsyncClient], Awaitable[Result]]) -> Result:
        """Make one call, without retrying. While the server is down or throttling, all callers share one backoff."""
        async with self._call_slots:
            while (wait := self._resume_at - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            try:
                with translating_errors():
                    result = await make(self.client)
            except ApiCallError as error:
                if error.is_outage and time.monotonic() >= self._resume_at:
                    self._resume_at = time.monotonic() + max(error.retry_after_s, backoff_delay(self._failures))
                    self._failures += 1
                raise
            self._failures = 0
            return result

    async def read_log(self, namespace: str, key: DashboardKey) -> str:
        """Logs come from a kubelet, which may be down, so these calls have their own queue."""
        with translating_errors():
            async with asyncio.timeout(LOG_TIMEOUT_S), self._log_slots:
                lines = self.client.log(pod_name(key), namespace=namespace, container=CONTAINER, tail_lines=LOG_LINES)
                return clean_log("".join([line async for line in lines]))

    def explain(self, error: ApiCallError, namespace: str) -> str:
        """A sentence for the user. It always starts with "Waiting for"."""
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
