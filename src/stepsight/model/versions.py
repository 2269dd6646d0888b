"""The oldest release of each framework that Stepsight works with."""

import re

# By import name: the name that people use, and the release.
OLDEST = {"tensorflow": ("TensorFlow", "2.16"), "torch": ("PyTorch", "2.3"), "jax": ("JAX", "0.4.35")}


def release(version: str) -> tuple[int, ...]:
    """The leading numbers of a version: (2, 3, 0) for `2.3.0a0+git1234`."""
    leading = re.match(r"[\d.]*", version)
    return tuple(int(number) for number in re.findall(r"\d+", leading[0] if leading else ""))


def too_old(module: str, version: str) -> str | None:
    """If this release of the framework is too old, a message that says so, with no full stop. Otherwise None."""
    name, oldest = OLDEST[module]
    if release(version) >= release(oldest):
        return None
    return f"Stepsight needs {name} {oldest} or newer, and this is {name} {version}"
