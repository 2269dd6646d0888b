"""A test marked `both_databases` runs on each, the rest on SQLite. STEPSIGHT_TEST_DATABASE picks one for all."""

import os
from contextlib import ExitStack

import pytest
from hub.hubs import SampleWorkspace, running_hub
from hub.postgres import running_postgres
from storage.conftest import minio

__all__ = ["minio"]

pytest.register_assert_rewrite("hub.cluster")


def pytest_generate_tests(metafunc):
    if "database_kind" in metafunc.fixturenames:
        usual = ["sqlite", "postgresql"] if metafunc.definition.get_closest_marker("both_databases") else ["sqlite"]
        kinds = os.environ.get("STEPSIGHT_TEST_DATABASE", "").split() or usual
        metafunc.parametrize("database_kind", kinds, scope="module")


@pytest.hookimpl(tryfirst=True)
def pytest_itemcollected(item):
    """Marks each test by what it uses."""
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if {"minio", "postgres", "cluster"} & set(item.fixturenames) or "postgresql" in values:
        item.add_marker(pytest.mark.service)
    if "browser" in item.fixturenames:
        item.add_marker(pytest.mark.browser)


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(scope="module")
def new_database(request, database_kind):
    """`new_database()` gives the variables that put a hub on an empty database of that kind."""
    if database_kind == "sqlite":
        return dict
    assert database_kind == "postgresql"
    server = request.getfixturevalue("postgres")
    return lambda: {"STEPSIGHT_HUB_DATABASE_URL": server.new_database()}


@pytest.fixture(scope="module")
def config() -> str:
    """A module overrides this to configure its hub."""
    return ""


@pytest.fixture(scope="module")
def hub(tmp_path_factory, config, new_database):
    with running_hub(tmp_path_factory.mktemp("hub"), config, **new_database()) as running:
        yield running


@pytest.fixture
def space(hub, request):
    page = request.getfixturevalue("page") if "page" in request.fixturenames else None
    made = SampleWorkspace(hub)
    yield made
    # A page that is still open would ask for the deleted instances, and the browser would complain of a 404.
    for tab in page.context.pages if page else ():
        tab.close()
    made.clear()


@pytest.fixture
def own_hub(tmp_path, new_database):
    """`own_hub(config, **environment)` starts a hub that the test may kill or reconfigure."""
    database = new_database()
    with ExitStack() as stack:
        yield lambda config="", **env: stack.enter_context(running_hub(tmp_path, config, **database | env))
