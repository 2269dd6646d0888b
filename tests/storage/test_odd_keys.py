"""Keys that are no file's path. MinIO refuses most of them, so a fake stands in for the stores that take them."""

import pytest
from botocore.session import Session
from runs.events import FILE, scalars

import stepsight
from stepsight.hub.backends.local.relay import relaying
from stepsight.storage.bucket import BucketStore
from stepsight.storage.relay import RelayedStore

ODD = {
    "x/a/file": "a/file",
    "x//b/file": "b/file",
    "x/c///file": "c/file",
    "x/./d/file": "d/file",
    "x/e\tf/file": "e\tf/file",
    "x/g é+%//file": "g é+%/file",
    "x/z/file": "z/file",
}


@pytest.fixture(autouse=True)
def keys(cloud, setenv):
    setenv(AWS_ACCESS_KEY_ID="KEY", AWS_SECRET_ACCESS_KEY="s", GOOGLE_BEARER_TOKEN="KEY")
    setenv(AZURE_STORAGE_ACCOUNT_KEY="a2V5")


def contents(store, **where) -> dict[str, str]:
    return {entry.path: bytes(store.read(entry.path, 0, 99)).decode() for entry in store.list(bool, **where).entries}


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_every_key_is_read_under_the_path_that_was_meant(cloud, scheme):
    # Azure's client resolves `.` as it writes, too.
    odd = {key: path for key, path in ODD.items() if scheme != "az" or "/./" not in key}
    cloud.objects = {key: key.encode() for key in [*odd, "x//", "xy//file"]}
    store = BucketStore(f"{scheme}://logs/x")
    assert store.list(bool, deep=False).entries == []
    assert contents(store) == {path: key for key, path in odd.items()}
    assert contents(store, folder="b", deep=False) == contents(store, folder="b") == {"b/file": "x//b/file"}
    assert (bytes(store.read("b/file", 3, 3)), bytes(store.read("b/file", 99, 1))) == (b"b/f", b"")
    del cloud.objects["x//b/file"]
    with pytest.raises(FileNotFoundError):
        store.read("b/file", 0, 1)
    cloud.objects = {"x/b/file": b"moved"}
    assert contents(store) == contents(store) == {"b/file": "moved"}
    assert set(cloud.signers) == {"account" if scheme == "az" else "KEY"}


def test_a_url_may_have_the_slashes_of_its_keys_or_lack_them(cloud):
    cloud.objects = {f"x//y/a/{FILE}": scalars([1]), f"x/y/b/{FILE}": scalars([2]), f"/top/{FILE}": scalars([3])}
    for url, runs in {"x//y/": ["a", "b"], "x": ["y/a", "y/b"], "/top": ["."]}.items():
        assert sorted(stepsight.read(f"s3://logs/{url}")) == runs
    del cloud.objects[f"x//y/a/{FILE}"]
    assert sorted(stepsight.read("s3://logs")) == ["top", "x/y/b"]


def test_keys_without_a_unique_safe_path_are_skipped_and_reported_through_the_relay(cloud, tmp_path_factory):
    cloud.objects = {key: key.encode() for key in ("x/a//file", "x/a/file", "x/../y/file", "x//b/file", "y/file")}
    member = {"endpoint": cloud.url, "access_key_id": "MEMBER", "secret_access_key": "s"}
    path = tmp_path_factory.mktemp("relay") / "socket"
    with relaying(BucketStore("s3://logs/x", member), path):
        store = RelayedStore("s3://logs/x", str(path))
        assert contents(store) == {"a/file": "x/a/file", "b/file": "x//b/file"}
        assert store.list(bool).problems == [
            "x/../y/file is left out: its key has `..` in it.",
            "x/a//file is left out: x/a/file has the same path.",
        ]


def test_a_real_server_accepts_the_vendor_clients_signature(minio):
    settings = {f"aws_{name}": value for name, value in minio.settings.items() if name != "endpoint"}
    client = Session().create_client("s3", "us-east-1", endpoint_url=minio.endpoint, **settings)
    for key in ("odd/a\tb é+%/file", "odd/plain/file"):
        client.put_object(Bucket="logs", Key=key, Body=b"x")
    assert contents(BucketStore("s3://logs/odd", minio.settings)) == {"a\tb é+%/file": "x", "plain/file": "x"}
