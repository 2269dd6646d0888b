"""Regenerates the README's pictures from the demo's output.

stepsight demo && python docs/screenshots.py stepsight-demo
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

# A file, a colour scheme and a view.
PICTURES = (
    ("overview.png", "light", "#profile&profile_run=before"),
    ("trace-viewer.png", "dark", "#profile&profile_run=before&tool=trace"),
)

command = [sys.executable, "-m", "stepsight", "--logdir", sys.argv[1], "--port", "0", "--window_title", "demo"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
    try:
        url = re.search(r" at (\S+)", server.stdout.readline())[1]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, scheme, view in PICTURES:
            page = browser.new_page(viewport={"width": 1200, "height": 760}, color_scheme=scheme)
            page.goto(url + view)
            page.locator(".step-columns, canvas[aria-busy=false]").wait_for()
            expect(page.locator("[aria-busy=true]")).to_have_count(0)
            page.screenshot(path=Path(__file__).with_name("images") / name)
    finally:
        server.kill()
