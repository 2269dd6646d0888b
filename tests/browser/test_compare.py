"""The runs table, its filter and plots; and groups, overlays, metric axes and a baseline in the charts."""

import math
import re
from itertools import pairwise

import pytest
from board.launching import STEPSIGHT, eventually, running
from browser.looking import card, drawn, point_at, tooltip_rows
from playwright.sync_api import expect
from runs.events import hparams, scalar, scalars, write
from runs.real_logs import real_hparams

__all__ = ["real_hparams"]

MARKUP = "<img src=x onerror=alert(1)>"
# Each run's hyperparameters and validation losses.
RUNS = {
    "a": ({"lr": 0.001, "optimizer": "adam", "bn": True, "batch size": 32, "seed": 16777217}, [0.9, 0.1, 0.2]),
    "b": ({"lr": "1e-3", "optimizer": "adamw", "bn": 1, "batch size": 32, "seed": 16777216}, [0.8, 0.5, 0.3]),
    "c": ({"lr": 0.1, "optimizer": MARKUP, "bn": False, "batch size": 32}, [0.7, 0.05, math.nan]),
    "d": ({"lr": "auto", "batch size": 32, "a`b": 1}, [0.6, 0.5, 0.4]),
    "e": ({}, []),
}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    for name, (settings, losses) in RUNS.items():
        points = b"".join(scalar(step, loss, "val/loss") for step, loss in enumerate(losses))
        write(folder / name, (hparams(settings) if settings else b"") + points + scalars([0, 90 * len(losses)], "lr"))
    with running(*STEPSIGHT, "--port=0", "--logdir", folder) as dashboard:
        yield dashboard


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    """As Keras lays them out. A loss is its step plus a level, and no two seeds log the same steps."""
    folder = tmp_path_factory.mktemp("seeds")
    for model, level in (("wide", 0), ("deep", 100)):
        for seed, steps in enumerate(([0, 50, 100], [0, 30, 100], [0, 70, 80])):
            job = folder / f"{model}_seed{seed}"
            write(job, hparams({"model": model, "seed": seed}))
            write(job / "train", scalars(steps, plus=level + 10 * seed) + scalars(steps, "tokens", plus=5000))
            write(job / "validation", scalars(steps, plus=level + 10 * seed + 1000))
    with running(*STEPSIGHT, "--port=0", "--logdir", folder) as dashboard:
        yield dashboard


def names(page):
    return page.get_by_role("rowheader")


def cells(page, name):
    row = page.get_by_role("row").filter(has=page.get_by_role("checkbox", name=name, exact=True))
    expect(page.get_by_role("table", name="Runs")).to_have_attribute("aria-busy", "false")
    titles = page.locator("thead button").evaluate_all("buttons => buttons.map(button => button.ariaLabel)")
    return dict(zip(titles, row.locator("th, td").all_inner_texts(), strict=True))


def test_the_table_merges_hyperparameters_and_sorts_mixed_values(page, sweep):
    page.goto(f"{sweep.url}#hparams")
    expect(names(page)).to_have_text(list("abcde"))
    wanted = {"step": "270", "lr": "0.1", "optimizer": MARKUP, "seed": "\N{EN DASH}", "duration": "4m 30s"}
    assert cells(page, "c").items() >= (wanted | {"last(val/loss)": "NaN", "min(val/loss)": "0.05"}).items()
    for title, order in (("last(val/loss)", "abdce"), ("last(val/loss)", "dbace"), ("lr", "abcde"), ("lr", "cabde")):
        page.get_by_role("button", name=title, exact=True).click()
        expect(names(page)).to_have_text(list(order))
    page.get_by_role("button", name="Differences only").click()
    page.get_by_label("Filter runs").fill("^[ab]")
    expect(names(page)).to_have_text(list("ab"))
    assert cells(page, "a").keys() & RUNS["a"][0].keys() == {"optimizer", "seed"}
    page.get_by_role("button", name="Columns").click()
    page.get_by_role("dialog").get_by_label("max(val/loss)").check()
    page.keyboard.press("Escape")
    assert cells(page, "a")["max(val/loss)"] == "0.9"


def test_the_filter_language(page, sweep):
    page.goto(f"{sweep.url}#hparams")
    matches = {
        "lr < 0.01 and val/loss < 0.3": "a",
        "val/loss<=0.3": "ab",
        "val/loss = .3 OR optimizer = adam or lr = auto": "abd",
        "not val/loss < 0.3": "bcd",
        "val/loss == NaN": "c",
        "best(val/loss) < 0.2": "ac",
        "val/loss > min(val/loss)": "a",
        "0.0005 < lr \N{LESS-THAN OR EQUAL TO} 1E\N{MINUS SIGN}3": "ab",
        "lr != 0.1": "abd",
        "last(lr) == 0": "e",
        "bn == True && `batch size` in [16, 32]": "ab",
        "seed == 16_777_217": "a",
        "optimizer == \N{LEFT DOUBLE QUOTATION MARK}adamw\N{RIGHT DOUBLE QUOTATION MARK}": "b",
        "optimizer not in (adam, 'adamw')": "c",
        "optimizer ~ ADAM": "ab",
        "run == e or run == a and lr > 1": "e",
        "not has(optimizer)": "de",
        "`a``b` == 1": "d",
        "duration > 4m": "abcd",
        "step < 270": "e",
    }
    # Neighbours differ, so that no filter passes on the rows that the one before it left.
    assert all(first != second for first, second in pairwise(matches.values()))
    for source, wanted in matches.items():
        page.get_by_label("Filter by values").fill(source)
        expect(names(page), source).to_have_text(list(wanted))
    refusals = {
        "val_loss < 1": "Did you mean val/loss?",
        "lr < 0,01": "with no comma",
        "lr <": "the filter ends",
        "lr < 1 lr > 2": "Expected and, or",
        "val/loss == 30%": "30% is not a number",
        "best(lr) > 1": "Use min or max",
        "alert(1)": "no function alert",
        "constructor == 1": "called constructor",
        "optimizer == 'adam": "never closed",
        "(" * 1000: "nested at most",
    }
    for source, message in refusals.items():
        page.get_by_label("Filter by values").fill(source)
        expect(page.get_by_role("alert")).to_contain_text(message)


def test_the_filter_and_the_ticks_drive_the_charts_and_a_link_keeps_them(page, sweep):
    page.goto(f"{sweep.url}#hparams")
    page.get_by_label("Filter by values").fill("val/loss < 0.5")
    expect(page.get_by_role("main")).to_contain_text("1 left out for lack of a value")
    page.get_by_role("checkbox", name="b", exact=True).uncheck()
    page.get_by_role("link", name="Chart the ticked runs").click()
    page.reload()
    expect(card(page, "val/loss").locator(".legend")).to_have_text(["a0.2", "d0.4"])
    page.get_by_role("button", name="Clear the filter").click()
    expect(card(page, "val/loss").locator(".legend")).to_have_count(3)


def test_plots_say_what_they_leave_out_and_a_drag_filters(page, sweep):
    page.goto(f"{sweep.url}#hparams&across=hparam:lr")
    scatter = card(page, "Scatter plot")
    expect(scatter).to_contain_text("lack of a finite value: 2 runs")
    scatter.locator("circle").first.hover()
    expect(page.get_by_role("tooltip")).to_have_text("dlrautolast(val/loss)0.4")
    expect(card(page, "Parallel coordinates").locator(".trials path")).to_have_count(5)
    axis = page.locator('[data-column="last:val/loss"] .brush').bounding_box()
    page.mouse.move(axis["x"] + 8, axis["y"] + 2)
    page.mouse.down()
    page.mouse.move(axis["x"] + 8, axis["y"] + 0.7 * axis["height"])
    page.mouse.up()
    expect(names(page)).to_have_text(list("bd"))


def test_a_baseline_stays_first_and_in_every_chart(page, sweep):
    page.goto(f"{sweep.url}#hparams")
    page.get_by_role("button", name="Pin d as the baseline").click()
    page.get_by_label("Filter by values").fill("optimizer == adam")
    expect(names(page)).to_have_text(list("da"))
    assert cells(page, "a")["last(val/loss)"] == "0.2\N{MINUS SIGN}0.2"
    page.get_by_role("link", name="Scalars").click()
    loss = card(page, "val/loss")
    expect(loss.locator(".legend")).to_have_text(["a0.2", "d (baseline)0.4"])
    drawn(loss)
    point_at(loss, 0.99, 0.9)
    assert tooltip_rows(page)[1][1:4] == ["a", "0.2", "\N{MINUS SIGN}0.2"]


@pytest.mark.parametrize("by", ["model", "All but the seed", "Name pattern"])
def test_groups_give_a_mean_and_a_band_where_steps_differ(page, seeds, by):
    page.goto(f"{seeds.url}#scalars&runs=wide")
    page.get_by_label("Group by").select_option(label=by)
    if by == "Name pattern":
        page.get_by_role("textbox", name="Name pattern").fill(r"(.*)_seed\d")
    loss = card(page, "loss")
    expect(loss.locator(".legend")).to_have_text([re.compile("wide · train.3"), re.compile("wide · validation.3")])
    expect(loss).to_contain_text("Not every run covers the whole axis")
    drawn(loss)
    point_at(loss, 0.55, 0.9)
    assert [row[2:6] for row in tooltip_rows(page)] == [
        ["1,060", "1,050 to 1,070", "3 of 3", "50"],
        ["60", "50 to 70", "3 of 3", "50"],
    ]
    page.get_by_label("Band").select_option("range")
    expect(loss).to_contain_text("lowest to highest")
    drawn(loss)
    point_at(loss, 0.99, 0.9)
    assert tooltip_rows(page)[1][2:6] == ["105", "100 to 110", "2 of 3", "100"]
    page.get_by_label("Filter runs").fill("wide.*train")
    expect(loss.locator(".legend")).to_have_count(1)
    band = [down for across, down, alpha in drawn(loss) if 40 < alpha < 50 and 0.45 < across < 0.46]
    # 20 of the 110 that the axis spans.
    assert 0.12 < max(band) - min(band) < 0.17


def test_runs_that_hold_only_hyperparameters_stay_out_of_the_run_list(page, seeds):
    page.goto(f"{seeds.url}#scalars")
    expect(page.get_by_label("Run list")).to_contain_text("12 of 12")
    page.get_by_role("link", name="Compare").click()
    expect(names(page)).to_have_count(6)


def test_grouping_over_seeds_ignores_labels_but_not_settings(page, serve, tmp_path):
    def settings(number):
        seed, rate = number % 2, 0.1 * (1 + number // 2)
        labels = {
            "output_dir": f"out/{number}",
            "startTime": 1e9 + number,
            "note": f"x{number}f",
            "host": f"n{number % 3}",
        }
        yield "grid", {"seed": seed, "lr": rate, **labels}
        yield "random", {"seed": number, "lr": 0.1 * (1 + number), "run_name": f"r{number}"}
        yield "models", {"seed": number, "model_name": f"resnet{number}"}
        yield "variants", {"seed": 0, "variant": f"v{number}"}

    for number in range(4):
        for name, values in settings(number):
            write(tmp_path / name / str(number), hparams(values) + scalars(range(3), plus=number))
    loss = card(page, "loss")
    page.goto(serve("--logdir", tmp_path / "grid").url + "#scalars&group=seeds")
    expect(loss.locator(".legend")).to_have_text([re.compile(r"lr=0.1.22.5"), re.compile(r"lr=0.2.24.5")])
    expect(page.get_by_role("main")).to_contain_text("labels of single runs: host, output_dir, startTime, note")
    for name, setting in (("random", "lr"), ("models", "model_name"), ("variants", "variant")):
        page.goto(serve("--logdir", tmp_path / name).url + "#scalars&group=seeds")
        expect(page.get_by_role("main")).to_contain_text(f"in the seed alone. Also differing: {setting}.")
        expect(loss).to_contain_text("nothing is averaged")
        expect(loss).not_to_contain_text("Mean")


def test_add_hparams_adds_no_runs_and_its_metrics_are_drawn_in_the_trainings_name(page, serve, real_hparams):
    page.goto(serve("--logdir", real_hparams / "torch").url + "#scalars&runs=^(torch|each|sweep)(?!.*f1)")
    listed = page.get_by_label("Run list").get_by_role("listitem").locator("label")
    expect(listed).to_have_text(["each_epoch", "sweep/depth1", "sweep/depth2", "torch"])
    expect(card(page, "loss").locator(".legend")).to_have_text(["each_epoch1", "torch1"])
    expect(card(page, "score").locator(".legend").last).to_have_text("torch0.75")
    page.get_by_role("checkbox", name="torch", exact=True).uncheck()
    expect(card(page, "score").locator(".legend").last).to_have_text("sweep/depth22")


def test_overlaid_tags_and_a_metric_as_the_axis(page, seeds):
    page.goto(f"{seeds.url}#scalars&runs=deep_seed0&tags=loss")
    loss = card(page, "loss")
    loss.get_by_role("button", name="Overlay other tags").click()
    page.get_by_role("dialog").get_by_label("tokens").check()
    page.keyboard.press("Escape")
    expect(loss.locator(".legend")).to_have_count(3)
    page.get_by_role("radio", name="Metric").check()
    expect(loss).to_contain_text("1 run lacks that metric")
    drawn(loss)
    point_at(loss, 0.99, 0.9)
    assert [row[2:6] for row in tooltip_rows(page)] == [
        ["tokens", "5,100", "5,100", "100"],
        ["loss", "200", "5,100", "100"],
    ]


def test_a_thousand_runs_sort_scroll_and_follow_training(page, serve, tmp_path):
    for number in range(1000):
        write(tmp_path / f"run{number}", hparams({"width": number}) + scalar(0, 1000 - number))
    page.goto(f"{serve('--logdir', tmp_path).url}#hparams&sort=last:loss")
    expect(page.get_by_role("main")).to_contain_text("1,000 of 1,000 runs")
    expect(names(page).first).to_have_text("run999")
    assert names(page).count() < 100
    write(tmp_path / "run5", scalar(1, 0.5))
    expect(names(page).first).to_have_text("run5")
    page.locator(".runs-table").evaluate("table => table.scrollTo(0, 1e6)")
    expect(page.get_by_role("checkbox", name="run0", exact=True)).to_be_in_viewport()
    for best in ("run0", "run5"):
        page.locator(".runs-table").evaluate("table => table.scrollTo(0, 1e6)")
        page.get_by_role("button", name="last(loss)", exact=True).click()
        expect(page.get_by_role("checkbox", name=best, exact=True)).to_be_in_viewport()
    page.get_by_role("button", name="Top 5").click()
    page.get_by_label("Filter by values").fill("width >= 998")
    eventually(lambda: names(page).all_inner_texts(), ["run999", "run998"])
    page.get_by_label("Filter by values").fill("")
    page.get_by_role("link", name="Chart the ticked runs").click()
    expect(card(page, "loss").locator(".legend .clipped")).to_have_text([f"run{n}" for n in (5, 996, 997, 998, 999)])
