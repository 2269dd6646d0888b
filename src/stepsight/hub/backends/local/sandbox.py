"""Bubblewrap: a dashboard sees Python, its mounts read-only and its own folder, and has no network."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import stepsight
from stepsight.hub.backends.protocol import ENVIRONMENT

SYSTEM = ("/usr", "/bin", "/lib", "/lib32", "/lib64", "/etc/ld.so.cache", "/etc/localtime", "/nix/store")
ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session")
# -P keeps the working directory out of the import path.
PYTHON = (sys.executable, "-P")
PROBE = "import socket, stepsight.board.settings; assert [name for _, name in socket.if_nameindex()] == ['lo']"
PROBE_TIMEOUT_S = 30


def import_path() -> list[str]:
    """The hub's import path, without the first entry, which is the folder that it was started from."""
    entries = [*sys.path[0 if sys.flags.safe_path else 1 :], str(Path(stepsight.__file__).parents[1])]
    return list(dict.fromkeys(entry for entry in entries if entry.startswith("/") and Path(entry).exists()))


def environment(home: Path) -> dict[str, str]:
    """A minimal environment, because the hub's own may contain secrets."""
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "TZ") if name in os.environ}
    return (
        kept
        | ENVIRONMENT
        | {
            "HOME": str(home),
            "TMPDIR": str(home),
            "PYTHONPATH": os.pathsep.join(import_path()),
        }
    )


class Sandbox:
    def __init__(self, hidden: Sequence[Path]) -> None:
        """The `hidden` folders are masked even if they are inside a mount."""
        self._program = shutil.which("bwrap") or ""
        self._hidden = hidden
        self._binds_descriptors = False

    def probe(self, scratch: Path) -> str | None:
        """Why bubblewrap does not work, or None. Some systems allow it only for root, and containers may forbid it."""
        if not self._program:
            return "bubblewrap (bwrap) is not installed"
        try:
            usage = subprocess.run([self._program, "--help"], capture_output=True, timeout=PROBE_TIMEOUT_S).stdout
            self._binds_descriptors = b"--ro-bind-fd" in usage
            command = [*self.prefix({}, scratch, scratch), *PYTHON, "-c", PROBE]
            tried = subprocess.run(command, capture_output=True, env=environment(scratch), timeout=PROBE_TIMEOUT_S)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"bubblewrap does not run ({type(error).__name__})"
        last_line = tried.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return f"bubblewrap does not work here ({last_line})" if tried.returncode else None

    def prefix(self, folders: Mapping[Path, int], private: Path, writable: Path) -> list[str]:
        """Binds `folders` by their open descriptors, so replacing one with a symlink after the check has no effect."""
        command = [self._program, *ISOLATION, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        needed = [path for path in (*SYSTEM, *_python_folders()) if Path(path).exists()]
        # Sorted, so that a folder comes before those inside it.
        for path in sorted(set(needed)):
            if not any(path.startswith(f"{other}/") for other in needed):
                command += ["--ro-bind", path, path]
        for folder, descriptor in sorted(folders.items()):
            source = ("--ro-bind-fd", str(descriptor)) if self._binds_descriptors else ("--ro-bind", str(folder))
            command += [*source, str(folder)]
        for hidden in self._hidden:
            for shown in [*map(Path, needed), *folders]:
                if hidden.is_relative_to(real := shown.resolve()):
                    command += ["--tmpfs", str(shown / hidden.relative_to(real))]
        command += ["--ro-bind", str(private), str(private), "--bind", str(writable), str(writable)]
        return [*command, "--chdir", "/", "--"]


def _python_folders() -> set[str]:
    folders = {sys.prefix, sys.base_prefix, *import_path()}
    # A virtual environment's interpreter is a chain of symlinks, and each target must be visible.
    link = Path(sys.executable)
    while link.is_symlink():
        link = Path(os.path.normpath(link.parent / link.readlink()))
        folders.add(str(link.parent))
    folders |= {os.path.realpath(folder) for folder in folders}
    return folders - {"/"}
