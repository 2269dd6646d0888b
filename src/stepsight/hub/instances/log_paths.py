"""Where a job's command line says that its logs go. A mount's root is no guess: other jobs write there too."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise

FOLDER = r"[_-]?(dir|directory|folder|path|root)"
# The better first: Hugging Face's Trainer, for one, takes both --logging_dir and --output_dir.
OPTIONS = [
    re.compile(rf"(.*[._-])?({names}){FOLDER}", re.I)
    for names in ("tensorboard|tb|summary|summaries", "logs?|logging", "out|output|work|save|run|default_root")
]
# As `--log-path train.log` gives.
FILE = re.compile(r".*\.(log|txt|out|csv|jsonl?|ya?ml|pt|pth|ckpt)", re.I)
MOST_WORDS, LONGEST_WORD, LONGEST_OPTION = 1000, 4096, 100


def named_log_paths(command: Sequence[str], working_dir: str) -> list[str]:
    """Full paths, the likeliest first. Of an option given twice, the last counts."""
    given = dict(_options(command))
    values = [value for option in OPTIONS for name, value in given.items() if option.fullmatch(name)]
    # After a `cd`, a relative path starts elsewhere.
    start = "" if any(re.search(r"(^|[\s;&(])cd\s", word[:LONGEST_WORD]) for word in command) else working_dir
    paths = (posixpath.normpath(posixpath.join(start, value)) for value in values if _is_plain_folder(value))
    return [path for path in paths if path.startswith("/")]


def _is_plain_folder(value: str) -> bool:
    """No URL, no option, and nothing that a shell or a template has yet to fill in."""
    return bool(value) and not re.search(r"^[-~]|://|[$`{%*]|[\x00-\x1f\x7f]", value) and not FILE.fullmatch(value)


def _options(command: Sequence[str]) -> Iterator[tuple[str, str]]:
    """`--name value`, `--name=value` and Hydra's `name=value`."""
    for word, following in pairwise([*_words(command), ""]):
        name, equals, value = word.partition("=")
        if (equals or name.startswith("-")) and len(name) <= LONGEST_OPTION:
            yield name.lstrip("-+"), value if equals else following


def _words(command: Sequence[str]) -> Iterator[str]:
    """With those of the script in `sh -c SCRIPT`."""
    for before, word in pairwise(["", *command[:MOST_WORDS]]):
        if len(word) > LONGEST_WORD:
            yield ""
        elif re.fullmatch(r"-[a-z]*c", before):
            script = shlex.shlex(word.replace("\\\n", " "), posix=True, punctuation_chars=";&|<>")
            script.whitespace_split = True
            try:
                yield from list(script)
            except ValueError:
                yield word
        else:
            yield word
