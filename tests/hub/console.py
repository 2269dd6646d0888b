"""Using the console in a browser."""

import re

from hub.hubs import PASSWORD
from playwright.sync_api import expect


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def fill(page, **fields):
    for label, text in fields.items():
        page.get_by_label(re.compile(f"^{label.replace('_', ' ')}", re.I)).fill(text)


def sign_in(page, complaints, url, name):
    page.goto(url)
    fill(page, user_name=name, password=PASSWORD)
    expect_http_errors(complaints, 401)
    press(page, "Sign in")


def expect_http_errors(complaints, status):
    """Chromium logs every refused request. A page's own refresh may be among them."""
    assert {str(status) in complaint for complaint in complaints} == {True}
    complaints.clear()


def expect_status(page, status):
    expect(page.locator(".heading .badge")).to_have_text(status)
