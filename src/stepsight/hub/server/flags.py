"""The options of `serve`, and reloading the config on SIGHUP."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stepsight.hub.config.loading import load_config
from stepsight.hub.config.schema import Config
from stepsight.hub.db import audit, data_folder
from stepsight.hub.sso import roles
from stepsight.hub.state import Hub
from stepsight.model.errors import StepsightError

logger = logging.getLogger("stepsight")


@dataclass(frozen=True)
class ServeOptions:
    data_dir: Path
    host: str
    port: int
    config: Path | None
    mount_roots: Sequence[Path]
    endpoints: Sequence[str]
    log_format: str
    metrics_port: int | None

    def load_config(self) -> Config:
        usual = self.data_dir / data_folder.CONFIG
        path = self.config or (usual if os.path.lexists(usual) else None)
        return load_config(path, mount_roots=self.mount_roots, endpoints=self.endpoints)


def reload(hub: Hub, flags: ServeOptions) -> None:
    try:
        config = flags.load_config()
        if _clusters(config) != _clusters(hub.config):
            raise StepsightError("A change to kubernetes, or to its regions, needs a restart.")
        with hub.database.write() as session:
            audit.record(session, "reload_config", "")
            roles.apply_groups_of_all(session, config.oidc)
    except StepsightError as error:
        return logger.error("%s The earlier settings stay in force.", error)
    before, hub.config = hub.config, config
    hub.changed.set()
    late = [key for key in ("local", "trusted_proxies") if getattr(config, key) != getattr(before, key)]
    return logger.info("Read the config again.%s", "".join(f" The change to {key} needs a restart." for key in late))


def _clusters(config: Config) -> object:
    return config.kubernetes and (config.kubernetes, {region.name for region in config.regions})
