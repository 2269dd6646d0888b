import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from board.launching import STEPSIGHT, eventually
from runs.events import FILE, histogram, scalars, text
from runs.sample_logs import database, progress

from stepsight.model.errors import StepsightError
from stepsight.runs.loading import following
from stepsight.runs.loading.catalog import Catalog
from stepsight.runs.loading.folder import LogFolder
from stepsight.runs.plugins.fetching import fetch
from stepsight.runs.points import TagKey
from stepsight.storage.bucket import BucketStore
from stepsight.storage.store import Mount, StoreRefusedError

pytestmark = pytest.mark.usefixtures("cloud")


class CountingStore(BucketStore):
    lists = reads = bytes_read = 0

    def list(self, *arguments, **options):
        self.lists += 1
        return super().list(*arguments, **options)

    def read(self, *arguments):
        data = super().read(*arguments)
        self.reads, self.bytes_read = self.reads + 1, self.bytes_read + len(data)
        return data


def test_a_long_listing_is_paged_and_stays_within_its_prefix(minio):
    names = [f"many/run {number} é+%/{FILE}" for number in range(1100)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: minio.bucket.put(name, b"x"), [*names, f"many-more/{FILE}"]))
    store = BucketStore("s3://logs/many/", minio.settings)
    listing = store.list(bool)
    assert ({f"many/{entry.path}" for entry in listing.entries}, listing.requests) == (set(names), 2)
    first = listing.entries[0]
    assert store.list(bool, folder=first.folder, deep=False).entries == [first]
    assert (bytes(store.read(first.path, 0, 9)), bytes(store.read(first.path, 1, 9))) == (b"x", b"")


def test_only_what_grew_is_fetched(minio):
    content = scalars(range(300)) + b"".join(histogram(step, [(0, 1, step)]) for step in range(50))
    store, catalog = CountingStore("s3://logs/grow", minio.settings), Catalog([""])
    folder = LogFolder(Mount("", store), catalog)

    def look() -> int:
        folder.refresh()
        run = catalog.snapshot.runs["run"].run
        return len(list(fetch(run, run.attempts(TagKey("histograms", "weights")).current)))

    minio.bucket.put(f"grow/run/{FILE}", content)
    assert (look(), store.reads) == (50, 2)
    assert (look(), store.reads) == (50, 2)
    minio.bucket.put(f"grow/run/{FILE}", content + histogram(50, [(0, 1, 1)]))
    store.bytes_read = 0
    assert look() == 51
    assert store.bytes_read < 250


def test_an_unwatched_bucket_gets_no_requests_until_someone_looks(minio, monkeypatch):
    monkeypatch.setattr(following, "WATCHED_FOR_S", 0)
    store, catalog = CountingStore("s3://logs/idle", minio.settings), Catalog([""])
    follower = following.Follower(Mount("", store), catalog)
    follower.start()
    eventually(follower.behind_s, None)
    minio.bucket.put(f"idle/run/{FILE}", scalars([0]))
    with pytest.raises(AssertionError):
        eventually(lambda: store.lists, 2, seconds=1.5)
    follower.watch()
    eventually(lambda: list(catalog.snapshot.runs), ["run"])
    follower.stop()


@pytest.mark.parametrize(
    ("bucket", "wrong", "message"),
    [
        ("logs", {"access_key_id": "unknown"}, "the access key is not known"),
        ("logs", {"secret_access_key": "not-this-one"}, "the secret key is wrong"),
        ("absent", {}, "The bucket 'absent' of s3://absent/x does not exist"),
    ],
)
def test_a_wrong_key_or_bucket_is_named(minio, bucket, wrong, message):
    with pytest.raises(StoreRefusedError, match=message):
        BucketStore(f"s3://{bucket}/x", minio.settings | wrong).list(bool)


def test_a_wrong_key_reaches_the_terminal_and_the_page(minio, serve):
    board = serve("--logdir=s3://logs/x", env=minio.env | {"AWS_SECRET_ACCESS_KEY": "not-this-one"})
    eventually(lambda: "the secret key is wrong" in board.stderr, True)
    [[level, notice]] = board.get("_api/news")["notices"]
    assert level == "error" and "the secret key is wrong" in notice
    assert "not-this-one" not in board.stderr + notice


def test_a_dashboard_follows_a_bucket_through_an_outage(minio, serve):
    minio.bucket.put(f"live/run/{FILE}", text(0, "hello") + scalars(range(3)))
    board = serve("--logdir=s3://logs/live", env=minio.env)
    assert board.steps("run") == [0, 1, 2]
    assert board.get("_api/text", run="run", tag="notes")["cells"] == [["hello"]]
    minio.stop()
    try:
        eventually(lambda: "Cannot reach s3://logs/live" in str(board.get("_api/news")["notices"]), True)
        assert board.steps("run") == [0, 1, 2]
    finally:
        minio.start()
    minio.bucket.put(f"live/run/{FILE}", text(0, "hello") + scalars(range(5)))
    eventually(lambda: board.steps("run"), [0, 1, 2, 3, 4], 60)
    eventually(lambda: board.get("_api/news")["notices"], [])
    minio.bucket.delete(f"live/run/{FILE}")
    eventually(lambda: board.get("data/runs"), [])


def test_oss_names_the_bucket_in_the_host(minio, tmp_path, monkeypatch):
    """The name resolves through a hosts file that only the command sees."""
    (tmp_path / "hosts").write_text("127.0.0.1 logs.oss.test\n")
    private = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', tmp_path / "hosts"]
    try:
        subprocess.run([*private, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs a mount namespace")
    minio.bucket.put(f"hosted/run/{FILE}", scalars([4]))
    oss = {"ENDPOINT": f"http://oss.test:{minio.port}", "ACCESS_KEY_ID": minio.key, "ACCESS_KEY_SECRET": minio.secret}
    for name, value in oss.items():
        monkeypatch.setenv(f"OSS_{name}", value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,.oss.test")
    # Credentials for another store must not be used.
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "stale")
    done = subprocess.run([*private, *STEPSIGHT, "export", "oss://logs/hosted"], capture_output=True, text=True)
    assert done.stdout.splitlines()[1:] == ["run,loss,4,1700000004.0,4.0,0"], done.stderr


def test_keys_in_the_url_are_refused_without_being_repeated():
    with pytest.raises(StepsightError, match="Keys do not go in the URL") as refusal:
        BucketStore("s3://key:hunter2@logs/x")
    assert "hunter2" not in str(refusal.value)


def test_a_new_log_format_is_followed_in_a_bucket(minio, cloud, serve, with_sample_formats):
    minio.bucket.put("formats/job/saved-1/progress.json", progress([2]))
    minio.bucket.put("formats/all.sample-db", database(a=[5, 4]))
    board = serve("--logdir", "s3://logs/formats", env=minio.env | with_sample_formats)
    eventually(lambda: (board.steps("job"), board.steps("a")), ([0], [0, 1]))
    minio.bucket.put("formats/job/saved-2/progress.json", progress([2, 1]))
    eventually(lambda: board.steps("job"), [0, 1])
