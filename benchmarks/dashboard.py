"""Measures the dashboard, beside TensorBoard where it has a counterpart (Linux). See docs/figures.md.

    python benchmarks/dashboard.py [load] [scale] [page] [live] [--tensorboard PROGRAM]

Exits with 1 if a target is missed. `scale` writes 7 GB to the temporary folder.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

from dashboard_logs import FILE, TAGS, record, scalar_event, write_sweep
from dashboard_server import CHARTS_DRAWN, SCALARS, STEPSIGHT, Server, chromium_page, report, timed, wait_for

ROUNDS = 3

WATCH_TASKS = """window.longestTask = 0;
new PerformanceObserver(tasks => {
    for (const task of tasks.getEntries()) longestTask = Math.max(longestTask, task.duration);
}).observe({ type: "longtask", buffered: true });"""


def load(folder: Path, tensorboard: str) -> Iterator[bool]:
    runs = write_sweep(folder, runs=50, steps=10_000, distinct=2)
    os.sync()
    chart = json.dumps({"runs": runs, "tags": TAGS[:1], "columns": 640, "smoothing": 0.6})
    form = urlencode({"runs": runs, "tag": TAGS[0]}, doseq=True)
    requests = {
        STEPSIGHT: ("/_api/scalars", chart),
        tensorboard: (f"{SCALARS}/scalars_multirun", form, "application/x-www-form-urlencoded"),
    }

    def measure(program: str) -> tuple[float, ...]:
        with Server(program, folder) as server:
            seconds, peak = server.load_seconds(runs, 10_000), server.memory_mb()
            assert server.ask(*requests[program])
            chart_ms = 1000 * median(timed(lambda: server.ask(*requests[program])) for _ in range(9))
            return seconds, peak, len(server.points(runs[0])) / 10_000, chart_ms

    rounds = [(measure(STEPSIGHT), measure(tensorboard)) for _ in range(ROUNDS)]
    ours, theirs = ([median(column) for column in zip(*side, strict=True)] for side in zip(*rounds, strict=True))
    ratio = median(peer[0] / own[0] for own, peer in rounds)
    describe = "{:.2f} s, {:.0f} MB, {:.0%} of points".format
    text = f"10M points: {ratio:.1f}x; {describe(*ours)}; TensorBoard {describe(*theirs)}"
    yield report(text, ratio >= 10 and ours[1] <= 450 and ours[2] == 1)
    yield report(f"chart of 50 runs: {ours[3]:.1f} ms; TensorBoard {theirs[3]:.0f} ms", ours[3] < 50)


def scale(folder: Path, tensorboard: str) -> Iterator[bool]:
    measured = []
    for steps in (10_000, 100_000):
        runs = write_sweep(folder / str(steps), runs=50, steps=steps, distinct=2)
        os.sync()
        with Server(STEPSIGHT, folder / str(steps)) as server:
            wait_for(lambda: server.status().get("ready", False))
            measured.append((time.perf_counter() - server.started, server.memory_mb()))
            assert len(server.points(runs[-1])) == steps
    (small_s, _), (large_s, peak) = measured
    text = f"100M points: {large_s:.1f} s, {large_s / small_s:.1f} times as long as 10M; {peak:.0f} MB"
    yield report(text, large_s < 12 * small_s and peak <= 4096)


def page(folder: Path, tensorboard: str) -> Iterator[bool]:
    runs = write_sweep(folder, runs=1000, steps=500, distinct=50)
    os.sync()
    with Server(STEPSIGHT, folder) as server, chromium_page() as new_page:
        server.load_seconds(runs, 500)

        def visit() -> list[float]:
            with new_page() as tab:
                tab.add_init_script(WATCH_TASKS)
                tab.goto(f"http://127.0.0.1:{server.port}/", wait_until="commit")
                first_ms, all_ms, cards = tab.evaluate(CHARTS_DRAWN)
                tab.mouse.move(400, 250)
                tab.mouse.move(560, 260, steps=20)
                tab.get_by_label("Filter runs").press_sequentially("run001", delay=80)
                tab.evaluate(CHARTS_DRAWN)
                return [first_ms, all_ms, cards, tab.evaluate("longestTask")]

        first_ms, all_ms, cards, task_ms = map(median, zip(*(visit() for _ in range(ROUNDS)), strict=True))
    text = f"1,000 runs: first chart {first_ms:.0f} ms, all {cards} on screen {all_ms:.0f} ms"
    yield report(text, first_ms <= 2000)
    yield report(f"1,000 runs: longest pause of the page {task_ms:.0f} ms (under 50 counts as 0)", task_ms <= 200)


def live(folder: Path, tensorboard: str) -> Iterator[bool]:
    runs = write_sweep(folder, runs=1000, steps=100, distinct=2)
    steps = iter(range(100, 1000))

    def run_of(step: int) -> str:
        """The six oldest runs by turns, which are the last that a server would think of."""
        return runs[step % 6]

    def delays(has_arrived: Callable[[int], bool], count: int) -> list[float]:
        measured = []
        for _ in range(count):
            time.sleep(random.random())
            step = next(steps)
            with (folder / run_of(step) / FILE).open("ab") as file:
                file.write(record(scalar_event(TAGS[-1], step, step).SerializeToString()))
            measured.append(timed(lambda step=step: wait_for(lambda: has_arrived(step))))
        return measured

    with Server(STEPSIGHT, folder) as ours, Server(tensorboard, folder) as theirs, chromium_page() as new_page:
        for server in (ours, theirs):
            wait_for(lambda server=server: len(json.loads(server.ask(f"{SCALARS}/tags") or "{}")) == len(runs), 0.5)
        tab = new_page()
        tab.goto(f"http://127.0.0.1:{ours.port}/#scalars&runs=run000[0-5]&tags={TAGS[-1]}")
        tab.evaluate(CHARTS_DRAWN)
        # The page has every run's health judged once, which is work and not idling.
        assert ours.ask("/_api/health")
        before = [server.cpu_seconds() for server in (ours, theirs)]
        time.sleep(20)
        our_cpu, their_cpu = (ours.cpu_seconds() - before[0]) / 20, (theirs.cpu_seconds() - before[1]) / 20
        painted = """step => [...document.querySelectorAll('.legend b')].some(last => last.textContent == step)
            && !document.querySelector('[aria-busy="true"]')"""
        our_delays = delays(lambda step: tab.evaluate(painted, step), 18)
        their_delays = delays(lambda step: theirs.points(run_of(step))[-1][1] == step, 3)
    text = f"1,000 runs, flush to page: median {median(our_delays):.2f} s, worst {max(our_delays):.2f} s"
    yield report(f"{text}; to TensorBoard's server, worst {max(their_delays):.1f} s", max(our_delays) <= 1)
    yield report(
        f"idle with a page open: {our_cpu:.1%} of a core; TensorBoard, no page, {their_cpu:.1%}", our_cpu < 0.03
    )


def main() -> None:
    parts = {part.__name__: part for part in (load, scale, page, live)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts))
    parser.add_argument(
        "--tensorboard",
        default=str(Path(sys.executable).with_name("tensorboard")),
        help="for a fair race, one installed without TensorFlow or plugins, which slow its start",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    met = []
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            met += parts[name](Path(folder), arguments.tensorboard)
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
