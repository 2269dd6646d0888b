from contextlib import ExitStack

import pytest
from hub.hubs import Space, running_hub
from storage.conftest import minio

__all__ = ["minio"]


@pytest.fixture(scope="module")
def config() -> str:
    """A module overrides this to configure its hub."""
    return ""


@pytest.fixture(scope="module")
def hub(tmp_path_factory, config):
    with running_hub(tmp_path_factory.mktemp("hub"), config) as running:
        yield running


@pytest.fixture
def space(hub):
    made = Space(hub)
    yield made
    made.clear()


@pytest.fixture
def own_hub(tmp_path):
    """`own_hub(config, **environment)` starts a hub that the test may kill or reconfigure."""
    with ExitStack() as stack:
        yield lambda config="", **env: stack.enter_context(running_hub(tmp_path, config, **env))
