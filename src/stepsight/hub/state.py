"""What a running hub's parts share."""

import threading
from dataclasses import dataclass, field
from pathlib import Path

from stepsight.hub.backends.base import Backend
from stepsight.hub.config.environment import Secrets
from stepsight.hub.config.schema import Config
from stepsight.hub.db.database import Database
from stepsight.hub.db.vault import Vault


@dataclass
class Hub:
    config: Config
    """Replaced whole when the file is read again."""
    data_dir: Path
    database: Database
    vault: Vault
    backend: Backend
    ambient_keys: dict[str, str] = field(default_factory=dict)
    """The hub's own bucket keys, if its environment gave any."""
    changed: threading.Event = field(default_factory=threading.Event)
    """Set it to wake the reconciler. What other replicas change, it finds at its next tick."""
    secrets: Secrets = field(default_factory=Secrets)
