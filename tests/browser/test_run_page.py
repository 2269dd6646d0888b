import re

import pytest
from board.launching import STEPSIGHT, running
from board.made_records import HOSTILE, JOB, SAVING, STARTUP, WAITING, record, save, write_sample_runs
from browser.looking import card, drag, drawn, point_at, tooltip_rows
from playwright.sync_api import expect
from runs.events import scalars, write

OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    logs = write_sample_runs(tmp_path_factory.mktemp("runs"))
    write(logs / f"slow/stepsight/{JOB}/process1", scalars(range(3)))
    with running(*STEPSIGHT, "--port=0", "--path_prefix=/behind/a/proxy", "--logdir", logs) as dashboard:
        yield dashboard.url


@pytest.fixture
def tall(page):
    """Cards are drawn only near the screen."""
    page.set_viewport_size({"width": 1200, "height": 2200})
    return page


def headline(page):
    return page.get_by_role("heading", level=1)


def sources(page):
    return page.locator(".costly-lines .place")


def test_a_range_a_phase_and_a_frame_are_chosen_and_kept_in_the_url(tall, url):
    page = tall
    page.goto(url)
    expect(headline(page)).to_contain_text("Input-bound: 50% of training")
    expect(page.get_by_role("region", name="input-wait")).to_contain_text(re.compile(r"data\.py:7saves up to \d"))
    expect(sources(page)).to_have_text(["data.py:7", "train.py:12", "train.py:15"])
    expect(card(page, "Costly lines")).to_contain_text(HOSTILE)
    expect(card(page, "Loader").get_by_role("row", name="decode")).to_contain_text("slow")
    assert drawn(card(page, "GPU use"))
    chart, flame = card(page, "Phases over time"), card(page, "Flame graph")
    own, library = (flame.get_by_role("button", name=name) for name in ("data.py:7", f"library{HOSTILE}"))
    colour = "frame => getComputedStyle(frame).backgroundColor"
    assert own.evaluate(colour) != library.evaluate(colour)
    point_at(chart, 0.5, 0.5)
    assert tooltip_rows(page) == [["input", "80%"], ["step", "20%"]]

    drag(chart, 0.76, 0.95)
    expect(sources(page)).to_have_text(["train.py:15", "train.py:12"])
    expect(own).to_have_count(0)
    flame.get_by_role("button", name="loss.backward()").click()
    expect(flame.get_by_role("button", name="torch.save")).to_have_count(0)
    expect(page).to_have_url(re.compile(f"#run&job_run=slow&job={JOB}&during=.*&frame="))
    page.reload()
    expect(flame.get_by_role("button")).to_have_text(
        ["all", "step", "train.py:40 main()", re.compile("12"), "Tensor.backward"]
    )
    page.get_by_role("radio", name="checkpoint").check()
    expect(sources(page)).to_have_text(["train.py:15"])
    page.get_by_role("region", name="input-wait").get_by_role("link", name="Show its lines").click()
    expect(sources(page)).to_have_text(["data.py:7"])
    expect(page.locator("img")).to_have_count(0)


def test_the_keyboard_chooses_a_range_and_walks_the_flame_graph(tall, url):
    page = tall
    page.goto(f"{url}#run")
    plot = page.get_by_role("application", name="Phases over time")
    expect(plot.locator("canvas")).to_be_visible()
    plot.press("End")
    expect(page.get_by_role("tooltip")).to_contain_text("19s to 20s")
    for keys, during in (
        ("+", "10_20"),
        ("Shift+ArrowLeft", "7.5_17.5"),
        ("Shift+ArrowRight", "10_20"),
        ("+", "15_20"),
    ):
        plot.press(keys)
        expect(page).to_have_url(re.compile(f"during={during}$"))
    expect(sources(page)).to_have_text(["train.py:15", "train.py:12"])
    plot.press("0")
    expect(sources(page)).to_have_count(3)
    frames = card(page, "Flame graph").get_by_role("button")
    frames.first.focus()
    for key in ("ArrowDown", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(frames).to_have_text(["all", "checkpoint", "train.py:40 main()", "train.py:15 torch.save(model, path)"])
    expect(frames.nth(1)).to_be_focused()


def test_traces_link_to_the_profile_page_and_back(tall, url):
    page = tall
    page.goto(f"{url}#run&phase=input")
    page.get_by_role("link", name="Trace of 5 steps from step 20").click()
    expect(headline(page)).to_contain_text("Over the whole run, a step takes 100 ms. Input-bound")
    expect(page.get_by_role("region", name="checkpointing")).to_be_visible()
    tools = page.get_by_role("navigation", name="Profile tools")
    tools.get_by_role("link", name="Compare").click()
    expect(headline(page)).to_contain_text("over the whole run")
    expect(card(page, "Lines of the whole runs")).to_contain_text("train.py: torch.save(model, path)")
    tools.get_by_role("link", name="Memory").click()
    page.get_by_role("status").filter(has_text="not typical").get_by_role("link", name="Show the whole run").click()
    expect(sources(page)).to_have_text(["data.py:7"])


def test_ranks_on_a_narrow_screen(page, url):
    page.set_viewport_size({"width": 360, "height": 3600})
    page.goto(f"{url}#run")
    expect(sources(page)).to_have_count(3)
    assert page.evaluate(OVERFLOW) == 0
    page.get_by_role("combobox", name="Run").select_option("ranks/2026_01_01_00_00_00_0002")
    expect(card(page, "Ranks").get_by_role("row").filter(has_text="straggler")).to_contain_text("rank1")
    expect(sources(page)).to_have_text(["data.py:7", "train.py:12"])
    card(page, "Ranks").get_by_role("link", name="rank0").click()
    expect(card(page, "Costly lines of rank0").locator(".place")).to_have_text(["train.py:12"])
    assert page.evaluate(OVERFLOW) == 0


def test_the_downloaded_report_has_the_same_content(page, url):
    page.goto(f"{url}#run")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the HTML report").click()
    sentence, text = headline(page).inner_text(), download.value.path().read_text()
    page.goto("about:blank")
    page.set_content(text)
    expect(headline(page).first).to_have_text(sentence)
    expect(page.locator(".lines")).to_contain_text(HOSTILE)
    expect(page.locator("script, img, [src], [href]:not([href^='#'])")).to_have_count(0)
    phases, flame = page.get_by_label("Phases over time"), page.get_by_label("Flame graph")
    expect(page.locator(phases.locator("a").get_attribute("href"))).to_contain_text("Traced steps")
    box = phases.bounding_box()
    for across, down, phase in (
        (0.1, 0.5, "startup"),
        (0.5, 0.25, "input"),
        (0.5, 0.15, "step"),
        (0.8, 0.5, "checkpoint"),
    ):
        phases.hover(position={"x": across * box["width"], "y": down * box["height"]})
        expect(phases.locator("polygon:hover")).to_have_class(phase)
    frame = flame.locator("svg.user", has_text="data.py:7").locator("rect").bounding_box()
    assert frame["width"] / flame.bounding_box()["width"] == pytest.approx(0.5, abs=0.01)
    expect(page.get_by_role("img", name="GPU use")).to_be_visible()
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate(OVERFLOW) == 0


def test_a_live_run_is_followed_to_its_end(tall, serve, tmp_path):
    page = tall
    write(tmp_path / "train", scalars(range(3)))
    save(tmp_path, record(STARTUP + WAITING, state="running"), age_s=600)
    page.goto(serve("--logdir", tmp_path).url)
    tab = page.get_by_role("link", name="Run", exact=True)
    expect(tab).to_be_visible()
    expect(card(page, "loss")).to_be_visible()
    tab.click()
    expect(page.get_by_text("marked as running, but has written nothing for 10 minutes")).to_be_visible()
    frames = card(page, "Flame graph").get_by_role("button")
    frames.filter(has_text="data.py:7").click()

    save(tmp_path, record(STARTUP + WAITING + SAVING * 5, state="running"))
    expect(headline(page)).to_contain_text("Checkpoints take 45%")
    expect(page.get_by_role("status")).to_have_text(["Running"])
    expect(sources(page)).to_have_count(3)
    expect(frames).to_have_count(5)

    save(tmp_path, record(STARTUP + WAITING + SAVING * 5, state="killed"))
    save(tmp_path, record(WAITING, job="newer", started=2e9))
    save(tmp_path, record(WAITING, job="cut")).write_text("{")
    expect(page.get_by_role("alert")).to_contain_text(["cut/process1.stepsight-run is damaged", "The job was killed"])
    expect(page.get_by_role("combobox", name="Run").get_by_role("option")).to_have_count(2)
    expect(headline(page)).to_contain_text("Checkpoints")
