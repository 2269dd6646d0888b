"""How long a NaN takes to reach a webhook from `run`, a dashboard and a hub. Exits with 1 if one is late or repeats.

python benchmarks/alert_delay.py
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from hub import INSTANCES, Client, running_hub

# By then `run` writes its record at its slowest pace.
HEALTHY_S, TARGET_S, LISTENING_S = 30, 10, 20
SENDERS = ("run", "dashboard", "hub")
STEPSIGHT = [sys.executable, "-m", "stepsight"]
SCRIPT = f"""
import pathlib, time, torch
torch.set_num_threads(1)
model = torch.nn.Linear(8, 1)
optimizer, began = torch.optim.SGD(model.parameters(), 0.001), time.time()
while time.time() < began + {HEALTHY_S + LISTENING_S}:
    x = torch.randn(32, 8)
    if time.time() > began + {HEALTHY_S} and not pathlib.Path("spoilt_at").exists():
        pathlib.Path("spoilt_at").write_text(str(time.time()))
        x[0, 0] = torch.nan
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), x[:, :1]).backward()
    optimizer.step()
    time.sleep(0.01)
"""
heard = defaultdict(list)


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        heard[self.path.strip("/"), alert["rule"]].append(time.time())
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def subscribe(admin: Client, logs: Path, url: str) -> None:
    admin.ask("/api/v1/workspaces", {"name": "bench"})
    admin.ask("/api/v1/workspaces/bench/datasets", {"name": "logs", "uri": logs.as_uri()})
    admin.ask(INSTANCES, {"name": "b", "mounts": [{"type": "dataset", "dataset": "logs"}]})
    admin.ask("/api/v1/channels", {"name": "hook", "url": url})
    admin.ask(f"{INSTANCES}/b/subscriptions/hook", method="PUT")


def main() -> bool:
    with tempfile.TemporaryDirectory() as scratch, ThreadingHTTPServer(("127.0.0.1", 0), Webhook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        origin, logs = f"http://127.0.0.1:{server.server_port}", (folder := Path(scratch)) / "logs"
        logs.mkdir()
        (folder / "train.py").write_text(SCRIPT)
        options = {"cwd": folder, "env": os.environ | {"XDG_STATE_HOME": scratch}, "stdout": subprocess.DEVNULL}
        board = [*STEPSIGHT, "--logdir", logs, "--port=0", "--notify", f"{origin}/dashboard"]
        with running_hub(folder) as admin, subprocess.Popen(board, **options) as dashboard:
            try:
                subscribe(admin, logs, f"{origin}/hub")
                job = [*STEPSIGHT, "run", "--logdir", logs, "--notify", f"{origin}/run", "train.py"]
                subprocess.run(job, check=True, stderr=subprocess.DEVNULL, **options)
            finally:
                dashboard.terminate()
        spoilt_at = float((folder / "spoilt_at").read_text())
    delays = {sender: [at - spoilt_at for at in heard.pop((sender, "non-finite"), [])] for sender in SENDERS}
    for sender, seconds in delays.items():
        print(f"{sender:10} {', '.join(f'{one:.1f} s' for one in seconds) or 'nothing'}")
    print("Other alerts:", list(heard) or "none")
    return all(len(seconds) == 1 and seconds[0] <= TARGET_S for seconds in delays.values())


if __name__ == "__main__":
    sys.exit(not main())
