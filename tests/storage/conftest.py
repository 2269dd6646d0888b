"""A real S3 server on loopback, and an environment in which no library finds a real cloud or real keys."""

import os
import re
import shutil
import socket
import subprocess
import urllib.request
from functools import cache
from pathlib import Path

import pytest
from board.launching import eventually, serve
from botocore.loaders import JSONFileLoader
from obstore.store import S3Store
from runs.sample_logs import with_sample_formats
from storage.fake_cloud import serving

__all__ = ["serve", "with_sample_formats"]


class Minio:
    key, secret = "test-access-key", "test-secret-key"

    def __init__(self, folder: Path) -> None:
        (folder / "data/logs").mkdir(parents=True)
        self._folder = folder
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.settings = {"endpoint": self.endpoint, "access_key_id": self.key, "secret_access_key": self.secret}
        self.env = {
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
        }
        self.bucket = S3Store("logs", config=self.settings, client_options={"allow_http": True})

    def start(self) -> None:
        quiet = {"MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off"}
        settings = {"MINIO_ROOT_USER": self.key, "MINIO_ROOT_PASSWORD": self.secret, "MINIO_DOMAIN": "oss.test"}
        self._process = subprocess.Popen(
            ["minio", "server", "data", "--address", f"127.0.0.1:{self.port}", "--certs-dir", "certs", "--quiet"],
            cwd=self._folder,
            env={**os.environ, **quiet, **settings},
            stdout=subprocess.DEVNULL,
        )
        eventually(self._is_ready, True, 60)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def _is_ready(self) -> bool:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            opener.open(f"{self.endpoint}/minio/health/cluster", timeout=5).close()
        except OSError:
            return False
        return True


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    if not shutil.which("minio"):
        pytest.skip("needs MinIO on PATH; .ci/services installs it")
    server = Minio(tmp_path_factory.mktemp("minio"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture
def setenv(monkeypatch):
    def set_all(**variables: object) -> None:
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_all


# Each botocore session parses megabytes of service descriptions, which would be most of these tests' time.
load_description = cache(JSONFileLoader().load_file)


@pytest.fixture
def cloud(tmp_path, monkeypatch, setenv):
    """Every endpoint and metadata address is this fake's, or is switched off. The home folder is `tmp_path`."""
    monkeypatch.setattr(JSONFileLoader, "load_file", staticmethod(load_description))
    for name in list(os.environ):
        if re.match(r"AWS_|S3_|OSS_|GOOGLE_|GCE_|CLOUDSDK_|AZURE_|IDENTITY_|MSI_|BOTO_|\w+_PROXY$", name.upper()):
            monkeypatch.delenv(name)
    with serving() as fake:
        # google-auth reads its metadata address once, so it cannot be that of one test's server.
        nowhere = "127.0.0.1:1"
        setenv(HOME=tmp_path, HTTP_PROXY=fake.url, HTTPS_PROXY=fake.url, NO_PROXY="127.0.0.1,localhost")
        setenv(AWS_EC2_METADATA_DISABLED="true", AWS_METADATA_ENDPOINT=fake.url, AWS_ENDPOINT_URL=fake.url)
        setenv(NO_GCE_CHECK="true", GCE_METADATA_HOST=nowhere, GCE_METADATA_IP=nowhere, GOOGLE_BASE_URL=fake.url)
        setenv(AZURE_TOKEN_CREDENTIALS="AzureCliCredential", AZURE_AUTHORITY_HOST=f"https://{nowhere}")
        setenv(AZURE_POD_IDENTITY_AUTHORITY_HOST=fake.url)
        setenv(AZURE_STORAGE_ACCOUNT_NAME="account", AZURE_STORAGE_ENDPOINT=f"{fake.url}/account")
        yield fake
    assert fake.strays == []


def pytest_itemcollected(item):
    if "minio" in item.fixturenames:
        item.add_marker(pytest.mark.service)
