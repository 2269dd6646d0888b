"""Reads the config file, adds the command line's flags to it, and explains mistakes in either."""

import codecs
import re
import tomllib
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from stepsight.hub.config.schema import WORKSPACE_PLACEHOLDER, Config, Endpoint
from stepsight.hub.errors import explain_invalid
from stepsight.model.errors import StepsightError


def load_config(path: Path | None, *, mount_roots: Iterable[Path] = (), endpoints: Iterable[str] = ()) -> Config:
    """The file's settings, with those from flags added."""
    try:
        config = Config.model_validate(_read_toml(path) if path else {})
    except ValidationError as error:
        raise StepsightError(f"{path}: {explain_invalid(error.errors())}") from None
    for index, root in enumerate(config.mount_roots):
        if not _is_folder(root):
            raise StepsightError(f"{path}: mount_roots[{index}]: {root} is not a folder.")
    for folder in mount_roots:
        if not _is_folder(str(folder)):
            raise StepsightError(f"--mount-root: {folder} is not a folder.")
        config.mount_roots.append(str(folder.absolute()))
    for url in endpoints:
        try:
            endpoint = Endpoint(url=url)
        except ValidationError as error:
            raise StepsightError(f"--allow-endpoint {explain_invalid(error.errors())}") from None
        if all(other.url != endpoint.url for other in config.endpoints):
            config.endpoints.append(endpoint)
    return config


def _is_folder(root: str) -> bool:
    fixed, placeholder, _ = root.partition(WORKSPACE_PLACEHOLDER)
    try:
        return Path(fixed.rpartition("/")[0] or "/" if placeholder else root).is_dir()
    except OSError:
        return False


def _read_toml(path: Path) -> dict[str, object]:
    try:
        raw = path.read_bytes()
        # Windows' editors and shells write byte order marks, and UTF-16.
        is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = raw.decode("utf-16" if is_utf16 else "utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise StepsightError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise StepsightError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise StepsightError(f"{path} is not valid TOML: {error}.{_describe_character(text, str(error))}") from None


def _describe_character(text: str, message: str) -> str:
    """Names an invalid character. Text pasted from the web often has look-alike spaces and quotes."""
    position = re.search(r"at line (\d+), column (\d+)", message)
    found = text.split("\n")[int(position[1]) - 1][int(position[2]) - 1 :][:1] if position else ""
    if found == "\r":
        return " Its lines end in a lone carriage return."
    return "" if found.isascii() else f" The character there is a {unicodedata.name(found, 'control code').lower()}."
