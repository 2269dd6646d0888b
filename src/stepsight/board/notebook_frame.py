"""The output of `%stepsight`: an iframe with an address at which the user's browser can reach the dashboard.

The kernel may be on another machine, so `localhost` is the last resort. Only the browser can tell whether Jupyter has
jupyter-server-proxy, or ask Colab for an address, so a script in the output makes the final choice.
"""

import html
import json
import os
import secrets
import sys
from urllib.parse import parse_qsl, urlencode, urlsplit, urlunsplit

from stepsight.board.settings import PROXY_KEY_PARAMETER, is_loopback

NO_PROXY_NOTE = (
    "Jupyter has no proxy to the dashboard, on port {port} of the kernel's machine. Install jupyter-server-proxy "
    "beside Jupyter and restart it, or forward the port, or set TENSORBOARD_PROXY_URL. "
    "If the kernel has been restarted, run this cell again."
)
SCRIPT = """
(async (board) => {
  const [note, frame, link] = document.getElementById(board.id).children;
  const show = (url) => {
    if (frame.src !== url.href) frame.src = link.href = url.href;
  };
  if (board.colab) return show(new URL(board.path, await google.colab.kernel.proxyPort(board.port, { cache: false })));

  const config = document.getElementById("jupyter-config-data");
  const base = config ? JSON.parse(config.textContent).baseUrl : document.body.dataset.baseUrl;
  if (base === undefined) return;  // An editor, which forwards ports by itself, or an exported notebook.
  const proxied = new URL(`${base}proxy/${board.port}${board.path}`, location);
  const reply = await fetch(proxied).catch(() => null);
  if (reply?.ok) return show(proxied);

  const direct = new URL(board.url);
  if (board.exposed) direct.hostname = location.hostname;
  if (!board.exposed && !["localhost", "127.0.0.1", "[::1]"].includes(location.hostname)) {
    note.hidden = false;
    frame.hidden = link.hidden = !(await fetch(direct, { mode: "no-cors" }).catch(() => null));
  }
  show(direct);
})
"""


def frame(url: str, *, proxy_key: str, proxy_url: str | None, height: int) -> dict[str, str]:
    """Display data for the dashboard that printed `url`."""
    parts = urlsplit(url)
    query = urlencode([*parse_qsl(parts.query), (PROXY_KEY_PARAMETER, proxy_key)])
    board = {
        "id": f"stepsight-{secrets.token_hex(8)}",
        "url": url,
        "port": parts.port,
        "path": f"{parts.path}?{query}",
        "exposed": not is_loopback(parts.hostname or ""),
        "colab": "google.colab" in sys.modules,
    }
    proxy_url = proxy_url or (None if board["colab"] else os.environ.get("TENSORBOARD_PROXY_URL"))
    if proxy_url:
        address = _with_query(proxy_url.replace("%PORT%", str(parts.port)), query)
    elif board["colab"]:
        address = "about:blank"
    elif prefix := os.environ.get("JUPYTERHUB_SERVICE_PREFIX"):
        address = f"{prefix.rstrip('/')}/proxy/{parts.port}{board['path']}"
    else:
        address = url
    link, arguments = html.escape(address), json.dumps(board).replace("<", "\\u003c")
    markup = (
        f'<div id="{board["id"]}"><p hidden>{NO_PROXY_NOTE.format(port=parts.port)}</p>'
        f'<iframe src="{link}" title="Stepsight" width="100%" height="{height}" style="border:0"></iframe>'
        # Colab's addresses work only in a frame of the notebook.
        f'<a href="{link}" target="_blank"{" hidden" if board["colab"] else ""}>Open Stepsight in a tab</a></div>'
    )
    script = "" if proxy_url else f"<script>{SCRIPT}({arguments})</script>"
    return {"text/html": markup + script, "text/plain": f"Stepsight at {address if proxy_url else url}"}


def _with_query(url: str, query: str) -> str:
    parts = urlsplit(url)
    # The page's links are relative, so they need the slash.
    path = parts.path if parts.path.endswith("/") else f"{parts.path}/"
    return urlunsplit(parts._replace(path=path, query=f"{parts.query}&{query}".lstrip("&")))
