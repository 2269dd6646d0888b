"""Finds the rewrites and lint rules that the modules of a package declare, so that no list of them is kept."""

import importlib
import pkgutil
from types import ModuleType
from typing import TypeVar

Declaration = TypeVar("Declaration")


def declared_in(package: ModuleType, kind: type[Declaration]) -> list[Declaration]:
    """Every module-level instance of `kind`, once, in the order of the modules' names."""
    names = sorted(found.name for found in pkgutil.iter_modules(package.__path__))
    modules = (importlib.import_module(f"{package.__name__}.{name}") for name in names)
    values = (value for module in modules for value in vars(module).values())
    return list({id(value): value for value in values if isinstance(value, kind)}.values())
