"""The hooks for each framework, in a module of that framework's name.

Each has a function `install(instrumentation, framework)`, which is called once the program has imported the framework.
"""

import os


def frameworks() -> list[str]:
    """Every process of a job asks this as it starts, so it imports none of them."""
    return [name.removesuffix(".py") for name in os.listdir(__path__[0]) if name.endswith(".py") and name[0] != "_"]  # noqa: PTH208
