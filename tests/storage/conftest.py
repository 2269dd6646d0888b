"""A real S3 server on loopback. Every test gives it as the endpoint, with its keys."""

import os
import shutil
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest
from board.launching import eventually, serve
from obstore.store import S3Store

__all__ = ["serve"]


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
