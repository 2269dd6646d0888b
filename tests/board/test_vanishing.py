"""Files that shrink, are replaced or are deleted while a dashboard reads them. A memory map would crash it."""

import contextlib
import json
import random
import shutil
import threading
import time
from collections import Counter
from pathlib import Path

from board.launching import eventually
from made_traces import kineto, torch_steps
from runs.events import FILE, graph, histogram, hparams, image, scalars, text

REQUESTS = [
    ("_api/scalars", {"runs": ["run"], "tags": ["loss"]}),
    ("_api/table", {"metrics": ["loss"]}),
    ("_api/health", None),
    ("_api/histograms?run=run&tag=gradients&most=50", None),
    ("_api/text?run=run&tag=notes", None),
    ("_api/graph?run=run&tag=__run_graph__", None),
    ("_api/profile/captures", None),
    ("_api/profile/summary?run=run&capture=trace", None),
    ("_api/profile/timeline?run=run&capture=trace&host=0", None),
    ("_api/profile/search?run=run&capture=trace&host=0&text=a", None),
]


def events(plus: int) -> bytes:
    values = hparams({"lr": plus}) + graph({"a": []}) + text(0, "a" * plus) + histogram(0, [(0, 1, 1)], "gradients")
    return values + b"".join(scalars([step], plus=plus) + image(step, bytes(60_000)) for step in range(100))


def disturb(path: Path, versions: list[bytes], chance: random.Random) -> None:
    content, action = chance.choice(versions), chance.randrange(12)
    path.parent.mkdir(exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        if action == 0:
            shutil.rmtree(path.parent)
        elif action == 1:
            path.unlink()
        elif action < 4:
            with path.open("r+b") as file:
                file.truncate(chance.randrange(len(content)))
        elif action < 8:
            path.write_bytes(content)
        else:
            path.with_name(".copy").write_bytes(content)
            path.with_name(".copy").replace(path)


def test_the_dashboard_survives_changing_files_and_ends_with_the_right_data(serve, tmp_path):
    files = {
        tmp_path / "run" / FILE: [events(0), events(1000)],
        tmp_path / "run/trace.json": [kineto(torch_steps([ms] * 2000)) for ms in (10, 20)],
    }

    def restore() -> None:
        (tmp_path / "run").mkdir(exist_ok=True)
        for path, versions in files.items():
            path.write_bytes(versions[1])

    restore()
    board, statuses, done = serve("--logdir", tmp_path), Counter(), threading.Event()

    def ask_all() -> list[int]:
        board.get("data/runs")
        return [board.request(path, body and json.dumps(body).encode()).status for path, body in REQUESTS]

    def keep_disturbing() -> None:
        chance = random.Random(0)
        while not done.wait(0.01):
            disturb(*chance.choice(list(files.items())), chance)

    assert set(ask_all()) == {200}
    disturber = threading.Thread(target=keep_disturbing)
    disturber.start()
    try:
        until = time.monotonic() + 3
        while time.monotonic() < until or len(statuses) < 2:
            statuses.update(ask_all())
    finally:
        done.set()
        disturber.join()
    assert statuses.keys() <= {200, 404, 422, 503}
    restore()
    eventually(lambda: set(ask_all()), {200})

    def values() -> list[float]:
        return [value for *_, value in board.get("data/plugin/scalars/scalars", run="run", tag="loss") or []]

    eventually(values, list(range(1000, 1100)))
    assert str(tmp_path) not in Path(f"/proc/{board.process.pid}/maps").read_text()
