"""The commands, clicks and filters of compare.md, on a smaller sweep."""

import subprocess

import numpy as np
from board.launching import eventually, running
from browser.looking import card
from manual import DOCS, blocks, commands
from playwright.sync_api import expect

import stepsight


def test_finding_the_best_run_of_a_sweep(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(DOCS.parent / "examples")
    # TensorBoard's writer would import TensorFlow, which takes longer than this sweep.
    (tmp_path / "absent").mkdir()
    (tmp_path / "absent/tensorflow.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "absent"), prepend=":")
    monkeypatch.chdir(tmp_path)
    train, serve, best = commands("compare.md")
    with (
        subprocess.Popen([*train, "--runs=12", "--epochs=26", "--pause=0"], stdout=subprocess.DEVNULL) as training,
        running(*serve, "--port=0") as dashboard,
    ):
        page.goto(dashboard.url)
        assert training.wait(120) == 0
        printed = subprocess.run(best, capture_output=True, text=True, timeout=60, check=True).stdout
        top = [line.split()[0] for line in printed.splitlines()[1:]]
        rows, values = page.get_by_role("rowheader"), page.get_by_label("Filter by values")

        page.get_by_role("link", name="Compare").click()
        page.get_by_role("button", name="min(val/loss)").click()
        eventually(lambda: rows.all_inner_texts()[:5], top)
        filters = [*blocks("compare.md", "filter")[0].splitlines(), "step >= 100"]
        for source, wanted in zip(filters, passing(dashboard), strict=True):
            values.fill(source)
            eventually(lambda: sorted(rows.all_inner_texts()), wanted)
        page.get_by_role("button", name="Top 5").click()
        page.get_by_role("link", name="Chart the ticked runs").click()
        expect(card(page, "val/loss").locator(".legend .clipped")).to_have_text(sorted(top))
        page.close()


def passing(dashboard) -> list[list[str]]:
    """The runs that each filter lets through."""
    logs = stepsight.read("logs/sweep")
    sick = {one["run"] for one in dashboard.get("_api/health")["findings"] if one["severity"] == "error"}
    verdicts = {}
    for run in (f"run{number:03}" for number in range(12)):
        lr, loss, accuracy = logs.hparams[run]["lr"], logs[run]["val/loss"].values, logs[run]["val/accuracy"].values
        verdicts[run] = (
            lr < 0.01 and loss[-1] < 0.3,
            logs.hparams[run]["optimizer"] == "adam" and run not in sick,
            1e-4 <= lr <= 1e-2 or np.max(accuracy) > 0.9,
            True,
        )
    return [[run for run in verdicts if verdicts[run][number]] for number in range(4)]
