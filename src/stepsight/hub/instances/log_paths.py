"""Finds a job's log folder in its command line. A mount's root is never suggested: other jobs write there too."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise

FOLDER = r"[_-]?(dir|directory|folder|path|root)"
# Most specific first. Hugging Face's Trainer, for example, takes both --logging_dir and --output_dir.
OPTIONS = [
    re.compile(rf"(.*[._-])?({names}){FOLDER}", re.I)
    for names in ("tensorboard|tb|summary|summaries", "logs?|logging", "out|output|work|save|run|default_root")
]
# Values that name a file, as in `--log-path train.log`.
FILE = re.compile(r".*\.(log|txt|out|csv|jsonl?|ya?ml|pt|pth|ckpt)", re.I)
MAX_WORDS, MAX_WORD_LENGTH, MAX_OPTION_LENGTH = 1000, 4096, 100


def named_log_paths(command: Sequence[str], working_dir: str) -> list[str]:
    """Absolute paths, the most likely first. If an option is given twice, the last value is used."""
    given = dict(_options(command))
    values = [value for option in OPTIONS for name, value in given.items() if option.fullmatch(name)]
    # After a `cd`, a relative path starts elsewhere.
    start = "" if any(re.search(r"(^|[\s;&(])cd\s", word[:MAX_WORD_LENGTH]) for word in command) else working_dir
    paths = (posixpath.normpath(posixpath.join(start, value)) for value in values if _is_plain_folder(value))
    return [path for path in paths if path.startswith("/")]


def _is_plain_folder(value: str) -> bool:
    """False for a URL, an option, a file, and text that a shell or a template has yet to expand."""
    return bool(value) and not re.search(r"^[-~]|://|[$`{%*]|[\x00-\x1f\x7f]", value) and not FILE.fullmatch(value)


def _options(command: Sequence[str]) -> Iterator[tuple[str, str]]:
    """`--name value`, `--name=value` and Hydra's `name=value`."""
    for word, following in pairwise([*_words(command), ""]):
        name, equals, value = word.partition("=")
        if (equals or name.startswith("-")) and len(name) <= MAX_OPTION_LENGTH:
            yield name.lstrip("-+"), value if equals else following


def _words(command: Sequence[str]) -> Iterator[str]:
    """The command's words, including those inside `sh -c SCRIPT`."""
    for before, word in pairwise(["", *command[:MAX_WORDS]]):
        if len(word) > MAX_WORD_LENGTH:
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
