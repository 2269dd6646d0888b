"""Takes the secrets of channels out of a job's own text. A script may post to the same webhook, and fail at that."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

HIDDEN = "[hidden]"
# Shorter parts of a URL are words such as "api" and "hooks".
SHORTEST_TOKEN = 8


def without_channels(text: str, urls: Iterable[str]) -> str:
    """Libraries quote a URL in pieces, such as its host and its path, so each piece that could be a token goes too."""
    patterns = set()
    for url in {form for given in urls for form in (given, unquote(given))}:
        tokens = [piece for piece in re.split(r"[/:@?&=#,]", url) if len(piece) >= SHORTEST_TOKEN]
        patterns |= set(map(re.escape, [url, *tokens]))
        passwords = re.findall(r"://[^/:]*:([^/?]+)@", url) + re.findall(r"[?&](?:pass\w*|token|key)=([^&#]+)", url)
        patterns |= {rf"(?<!\w){re.escape(password)}(?!\w)" for password in passwords}
    return re.sub("|".join(sorted(patterns, key=len, reverse=True)), HIDDEN, text) if patterns else text
