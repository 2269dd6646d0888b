"""The three verbs, over clusters.

One thread runs an event loop, on which each namespace keeps two watches. The verbs only read and write memory, so
the calls made at rest depend on the number of workspaces, and not on that of boards.
"""

import asyncio
import json
import secrets
import threading
from collections.abc import Callable

import aiohttp
from sqlalchemy import event, select
from sqlalchemy.orm import Session

from stepsight.hub.backends.base import Key, Launch, Limit, Observation, Site, Trouble
from stepsight.hub.backends.kubernetes.api import Api, CallError, read_access
from stepsight.hub.backends.kubernetes.jobs import Jobs, record_jobs
from stepsight.hub.backends.kubernetes.names import Owner, namespace_of, pod_name
from stepsight.hub.backends.kubernetes.namespace import Namespace
from stepsight.hub.backends.kubernetes.namespace_client import Commons, Place
from stepsight.hub.backends.kubernetes.policies import policies
from stepsight.hub.backends.protocol import STATUS_WITHIN_S
from stepsight.hub.config.schema import Config
from stepsight.hub.db.database import Database, fact
from stepsight.hub.db.tables import Instance, Workspace
from stepsight.hub.db.vault import Vault
from stepsight.hub.types import HOLDING
from stepsight.model.errors import StepsightError

# Boards are asked directly when they were last used. With many, each is asked less often.
ASKS_PER_S = 100
LIMITS = [
    Limit("files", "enforced", "A board's pod has only its image and its mounts, read-only, and no account token."),
    Limit(
        "network",
        "partial",
        "NetworkPolicies confine a board only if the cluster's network plugin enforces them. The hub cannot tell.",
    ),
    Limit("cpu", "enforced", "A board is slowed to its vCPUs (the pod's limit)."),
    Limit("memory", "enforced", "A board that outgrows its memory is killed (the pod's limit)."),
]


class KubernetesBackend:
    limits = LIMITS

    def __init__(
        self, config: Config, database: Database, vault: Vault, wake: Callable[[], None], is_leading: Callable[[], bool]
    ) -> None:
        """It makes no call, so a hub starts while its clusters are down."""
        assert config.kubernetes
        self._settings = settings = config.kubernetes
        self._apis = _connect(config)
        with database.write() as session:
            # Not derived from the key, which two hubs might be given alike.
            identity = fact(session, "identity")
            identity.value = identity.value or secrets.token_hex(4)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="stepsight-kubernetes", daemon=True).start()
        http = asyncio.run_coroutine_threadsafe(_new_session(), self._loop).result()
        self._commons = Commons(settings, Owner(identity.value), wake, is_leading, vault.board_secret, http)
        self._namespaces: dict[Site, Namespace] = {}
        self._config: Config | None = None
        self._closed = False
        self._recorded: dict[tuple[Namespace, str], Jobs] = {}
        """What the database has of each one's Jobs, under its workspace's id."""

    def start(self, launch: Launch) -> None:
        self._namespaces[Site(launch.region, launch.workspace)].start(launch)

    def stop(self, key: Key) -> None:
        for namespace in self._namespaces.values():
            if key in namespace.boards:
                namespace.stop(key)

    def observe(self) -> dict[Key, Observation]:
        namespaces = [namespace for namespace in self._namespaces.copy().values() if namespace.surveyed]
        return {key: board.seen for namespace in namespaces for key, board in namespace.boards.copy().items()}

    def read_log(self, key: Key, site: Site) -> str | None:
        namespace = namespace_of(site.workspace, self._settings.namespace)
        heading = f"The pod {pod_name(key)}, in the namespace {namespace}"
        if site.region not in self._apis or self._closed:
            return ""
        try:
            reading = self._apis[site.region].read_log(namespace, key)
            text = asyncio.run_coroutine_threadsafe(reading, self._loop).result()
        except CallError as error:
            # It is not there yet, or has not started.
            return "" if error.code in (400, 404) else f"{heading}, cannot be read just now: {error}\n"
        return f"{heading}:\n{text}" if text else f"{heading}, has printed nothing.\n"

    def attend(self, session: Session, config: Config) -> dict[Site, Trouble]:
        workspaces = dict(session.execute(select(Workspace.name, Workspace.id)).all())
        holding = select(Instance.region, Workspace.name).join(Workspace).where(Instance.status.in_(HOLDING))
        awaited = set(map(Site._make, session.execute(holding.distinct())))
        for site in self._sites(session, workspaces):
            namespace = self._enter(site, config, retired=site.workspace not in workspaces)
            namespace.pods.awaited = site in awaited
            if not namespace.retired:
                self._record_jobs(session, namespace, workspaces[site.workspace], site.region)
        self._config = config
        self._commons.ask_every_s = max(sum(len(one.boards) for one in self._namespaces.values()) / ASKS_PER_S, 1)
        return {site: trouble for site, namespace in self._namespaces.items() if (trouble := namespace.trouble)}

    def resign(self) -> None:
        """Another replica reconciles now. The boards are left running."""
        for site in list(self._namespaces):
            self._leave(site)

    def close(self) -> None:
        self._closed = True
        self.resign()
        asyncio.run_coroutine_threadsafe(self._finish(), self._loop).result()

    async def _finish(self) -> None:
        if leaving := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(leaving, timeout=2)
        await self._commons.http.close()

    def _sites(self, session: Session, workspaces: dict[str, str]) -> list[Site]:
        """A deleted workspace is remembered until its namespaces are clear, whichever hub gets that far."""
        remembered = fact(session, "namespaces")
        names = {*json.loads(remembered.value or "[]"), *workspaces}
        for name in names - workspaces.keys():
            namespaces = [self._namespaces.get(Site(region, name)) for region in self._apis]
            if all(one and (one.cleared or ((trouble := one.trouble) and trouble.lasting)) for one in namespaces):
                names.remove(name)
                for region in self._apis:
                    self._leave(Site(region, name))
        if remembered.value != (value := json.dumps(sorted(names))):
            remembered.value = value
        return [Site(region, name) for region in self._apis for name in names]

    def _enter(self, site: Site, config: Config, *, retired: bool) -> Namespace:
        if known := self._namespaces.get(site):
            trouble = known.trouble
            # With our access gone, what we remember will never be corrected.
            if (trouble and trouble.lasting and not trouble.blind) or (known.retired and not retired):
                self._leave(site)
        if is_new := site not in self._namespaces:
            place = Place(
                self._commons, self._apis[site.region], namespace_of(site.workspace, self._settings.namespace)
            )
        else:
            place = self._namespaces[site].place
        if is_new or config is not self._config:
            place.policies = list(policies(config, self._settings, site.region, self._commons.owner))
        if is_new:
            self._namespaces[site] = Namespace(place, self._loop)
        self._namespaces[site].retired = retired
        return self._namespaces[site]

    def _leave(self, site: Site) -> None:
        (namespace := self._namespaces.pop(site)).leave()
        self._recorded = {key: jobs for key, jobs in self._recorded.items() if key[0] is not namespace}

    def _record_jobs(self, session: Session, namespace: Namespace, workspace_id: str, region: str) -> None:
        key, jobs = (namespace, workspace_id), namespace.jobs
        if jobs is not None and jobs is not (recorded := self._recorded.get(key)):
            record_jobs(session, workspace_id, region, jobs, recorded)
            event.listen(session, "after_commit", lambda _: self._recorded.update({key: jobs}), once=True)


def _connect(config: Config) -> dict[str, Api]:
    assert config.kubernetes
    apis: dict[str, Api] = {}
    regions_by_server: dict[str, str] = {}
    for region in config.regions:
        access = read_access(config.kubernetes.cluster(region.name))
        if (other := regions_by_server.setdefault(access.cluster.server, region.name)) != region.name:
            raise StepsightError(
                f"The regions {other} and {region.name} are the same cluster. Give each its own in kubernetes.clusters."
            )
        apis[region.name] = Api(region.name, access)
    return apis


async def _new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=60),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=STATUS_WITHIN_S),
        auto_decompress=False,
    )
