import re
import subprocess
import sys

import pytest
from board.launching import Server, eventually
from manual import blocks
from runs.events import scalars, write

NOTEBOOK = """
import sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.display_pub.publish = lambda data, **_: print(data["text/html"].partition("<script>")[0], flush=True)
for line in sys.stdin:
    shell.run_cell(line)
"""


def test_the_magic_shows_one_dashboard_that_ends_with_the_kernel(tmp_path):
    write(tmp_path / "my logs/run", scalars([0, 1]))
    write(tmp_path / "logs/other", scalars([2]))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", NOTEBOOK], cwd=tmp_path, text=True, bufsize=1, **pipes) as kernel:
        try:
            load, show = blocks("dashboard.md", "ipython")[0].splitlines()
            magic = '%stepsight --logdir "{folder}" --port 0'
            cells = [load, "folder = 'my logs'", magic, f"{magic} --height 300"]
            print(*cells, f"{magic} --proxy_url /proxy/%PORT%/", "%stepsight --port 0", sep="\n", file=kernel.stdin)
            first, second, proxied = (re.search('src="(.*?)".*height="(.*?)"', kernel.stdout.readline()) for _ in "123")
            assert (first[1], first[2], second[2]) == (second[1], "800", "300")
            assert proxied[1].startswith(f"/proxy/{first[1].split(':')[2]}?proxy_key=")
            board = Server(first[1], kernel, None)
            assert board.steps("run") == [0, 1]
            assert any("Give either --logdir" in line for line in kernel.stderr)
            print(show, "--port 0", file=kernel.stdin)
            other = next(filter(None, (re.search('src="(.*?)"', line) for line in kernel.stdout)))
            eventually(lambda: Server(other[1], kernel, None).steps("other"), [2])
        finally:
            kernel.kill()
    with pytest.raises(ConnectionError):
        eventually(lambda: board.get("data/runs"), None)
