"""Choosing a step on the pages of images, audio, text and PR curves."""

import re

import pytest
from board.launching import STEPSIGHT, running
from browser.looking import card, drawn, point_at, tooltip_rows
from playwright.sync_api import expect
from runs.events import audio, pr_curve, text, write


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uneven")
    for name, steps in (("a", (0, 90)), ("b", (30, 60, 1200))):
        write(
            folder / name, b"".join(pr_curve(step) + text(step, f"{name}{step}") + audio(step, 0.1) for step in steps)
        )
    with running(*STEPSIGHT, "--port=0", "--logdir", folder) as dashboard:
        yield dashboard


def test_a_pr_curve_is_labelled_with_its_own_step(page, uneven):
    page.goto(f"{uneven.url}#pr_curves")
    curves = card(page, "spam")
    curves.get_by_role("slider").fill("1")
    expect(curves.locator(".legend")).to_have_text(["astep 0", "b"])
    page.get_by_role("checkbox", name="b", exact=True).uncheck()
    expect(curves.locator(".step")).to_have_text("Step 0")
    expect(curves).to_contain_text("Nothing at step 30. This is the last before it.")
    drawn(curves)
    point_at(curves, 0.9, 0.5)
    assert [row[1] for row in tooltip_rows(page)] == ["0"]
    page.goto(f"{uneven.url}#pr_curves&at=0:pr_curves/spam")
    expect(curves).to_contain_text("1 run has no curve by this step")
    page.get_by_role("checkbox", name="a", exact=True).uncheck()
    expect(curves.locator(".step")).to_have_text("Step 30")
    expect(curves.locator(".legend")).to_have_text(["b"])


def test_a_step_is_shared_or_typed_and_a_missing_one_is_named(page, uneven):
    page.goto(f"{uneven.url}#text")
    texts, notes = page.locator(".markdown"), page.locator(".caveat")
    expect(texts).to_have_text(["a90", "b1200"])
    page.get_by_role("slider", name="Move all cards").fill("2")
    expect(texts).to_have_text(["a0", "b60"])
    expect(notes).to_have_text(["Nothing at step 60. This is the last before it."])
    page.get_by_role("button", name="Step 60").click()
    page.keyboard.type("1,200\n")
    expect(texts).to_have_text(["a0", "b1200"])
    page.get_by_label("All at step").fill("0")
    page.keyboard.press("Enter")
    expect(texts).to_have_text(["a0", "b30"])
    page.get_by_role("link", name="Audio").click()
    page.reload()
    expect(page.locator(".step")).to_have_text(["Step 0", "Step 30"])
    expect(notes).to_have_text(["Nothing at step 0. This is the first after it."])
    page.get_by_role("button", name="Latest").click()
    expect(page.locator(".step")).to_have_text(["Step 90", "Step 1,200"])
    page.goto(f"{uneven.url}#text&at=45:text/notes@b")
    expect(texts).to_have_text(["a90", "b30"])
    expect(notes).to_have_text(re.compile("Nothing at step 45"))


def test_new_data_waits_for_a_clip_that_is_playing(page, serve, tmp_path):
    write(tmp_path, audio(0, 120))
    page.goto(f"{serve('--logdir', tmp_path).url}#audio")
    clip = page.locator("audio")
    expect(clip).to_have_js_property("duration", 120)
    clip.press("Space")
    expect(clip).to_have_js_property("paused", False)
    write(tmp_path, audio(1, 1))
    expect(page.get_by_role("button", name="Next step")).to_be_enabled()
    assert clip.evaluate("clip => [clip.paused, clip.duration]") == [False, 120]
    clip.evaluate("clip => clip.currentTime = 119.9")
    expect(page.locator(".step")).to_have_text("Step 1")
