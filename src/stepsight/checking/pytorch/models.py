"""Knows the script's models and optimisers, so that a finding can name a parameter as the user would."""

import re
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from stepsight.checking.user_code import user_line

Value = TypeVar("Value")
_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module|_forward_module)(\.|$)")
NAMED = 3


class ByIdentity(Generic[Value]):
    """A weak dictionary that calls no `__hash__` or `__eq__` of the user's."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], Value]] = {}

    def __setitem__(self, key: object, value: Value) -> None:
        entries, number = self._entries, id(key)
        entries[number] = weakref.ref(key, lambda _: entries.pop(number, None)), value

    def __bool__(self) -> bool:
        return bool(self._entries)

    def get(self, key: object) -> Value | None:
        entry = self._entries.get(id(key))
        return entry[1] if entry and entry[0]() is key else None

    def discard(self, key: object) -> None:
        self._entries.pop(id(key), None)

    def items(self) -> list[tuple[Any, Value]]:
        return [(key, value) for ref, value in list(self._entries.values()) if (key := ref()) is not None]


class Made(NamedTuple):
    line: str | None
    order: int
    """How many optimisers had been made before."""


class Models:
    def __init__(self) -> None:
        self.optimizers: ByIdentity[Made] = ByIdentity()
        self.assigned: ByIdentity[Made] = ByIdentity()
        """Where each module was put into a parent that an optimiser may already have been made for."""
        self.replaced: ByIdentity[bool] = ByIdentity()
        """The modules whose place another took. One that is still in use was only wrapped."""
        self._built: ByIdentity[int] = ByIdentity()
        """How many optimisers had been made when each module got its first submodule."""
        self._containers: ByIdentity[bool] = ByIdentity()
        self._loaded: ByIdentity[bool] = ByIdentity()
        self.trained: ByIdentity[bool] = ByIdentity()
        """The parameters that an optimiser has stepped, even one that is gone."""
        self.copies: ByIdentity[bool] = ByIdentity()
        """The modules that were copied or unpickled, as a target network is."""
        self.optimizers_made = 0
        self.changes = 0
        """How often a module was put into another, or copied."""

    def module_assigned(self, parent: Any, name: str, child: Any) -> None:
        self._containers[parent] = True
        self.changes += 1
        if not (children := vars(parent).get("_modules")):
            self._built[parent] = self.optimizers_made
        elif self.optimizers_made and children.get(name) is not child:
            for inner in submodules(children.get(name)).values():
                self.replaced[inner] = True
        # A wrapper that is itself newer than the optimiser, such as DistributedDataParallel, changes no model.
        is_old = (self._built.get(parent) or 0) < self.optimizers_made
        if child is not None and is_old and not self.assigned.get(child):
            self.assigned[child] = Made(user_line(), self.optimizers_made)

    def note(self, module: Any) -> None:
        """For a model that may have been copied or unpickled, and so was never seen being built."""
        self._containers[module] = True

    def optimizer_made(self, optimizer: Any) -> None:
        if not self.optimizers.get(optimizer):
            self.optimizers[optimizer] = Made(user_line(), self.optimizers_made)
            self.optimizers_made += 1

    def optimizer_stepped(self, optimizer: Any) -> None:
        self.optimizer_made(optimizer)
        for parameter in parameters_of(optimizer):
            self.trained[parameter] = True

    def module_copied(self, module: Any) -> None:
        self.copies[module] = True
        self.changes += 1

    def state_loaded(self, module: Any, *_: object) -> None:
        for inner in submodules(module).values():
            self._loaded[inner] = True

    def is_pretrained(self, module: Any) -> bool:
        return bool(self._loaded.get(module)) or any(
            vars(model).get("name_or_path") and any(inner is module for inner in submodules(model).values())
            for model, _ in self._containers.items()
        )

    def optimized(self) -> set[int]:
        """The ids of the parameters that any optimiser holds."""
        return {id(one) for optimizer, _ in self.optimizers.items() for one in parameters_of(optimizer)}

    def tops(self) -> list[Any]:
        containers = [module for module, _ in self._containers.items()]
        inner = {id(child) for module in containers for child in vars(module).get("_modules", {}).values()}
        return [module for module in containers if id(module) not in inner]

    def names(self, wanted: Iterable[Any]) -> "Names":
        """The names within the models that hold any of these parameters."""
        ids = set(map(id, wanted))
        tops = [top for top in self.tops() if any(id(one) in ids for one in parameters_in(top))]
        return Names(tops)


class Names:
    def __init__(self, tops: list[Any]) -> None:
        self.tops = tops
        self.owners: dict[int, Any] = {}
        """The module that holds each parameter."""
        self._paths: dict[int, str] = {}
        variables = {id(value): name for name, value in list(vars(sys.modules["__main__"]).items())}
        self._model = variables.get(id(tops[0]), "model") if tops else "model"
        prefixes: list[str] = []
        for top in tops:
            prefix = variables.get(id(top), type(top).__name__) if len(tops) > 1 else ""
            prefixes.append(prefix)
            prefix += f"#{prefixes.count(prefix)}" if prefixes.count(prefix) > 1 else ""
            is_parallel = isinstance(top, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel)
            for path, module in submodules(top.module if is_parallel else top).items():
                path = f"{prefix}.{_WRAPPERS.sub('', path)}".strip(".")
                self._paths.setdefault(id(module), path)
                for name, parameter in own_parameters(module).items():
                    self._paths.setdefault(id(parameter), f"{path}.{name}".strip("."))
                    self.owners.setdefault(id(parameter), module)

    def knows(self, part: Any) -> bool:
        return id(part) in self._paths

    def of_parameter(self, parameter: Any) -> str:
        return self._paths.get(id(parameter)) or f"tensor{list(parameter.shape)}"

    def of_module(self, module: Any) -> str:
        """As in "`encoder.2` (Dropout)"."""
        path, kind = self._paths.get(id(module)), type(module).__name__
        return f"`{self._as_typed(path)}` ({kind})" if path else f"`{kind}`"

    def list_parameters(self, parameters: list[Any]) -> str:
        return listed([f"`{self._as_typed(self.of_parameter(one))}`" for one in parameters])

    def list_modules(self, modules: list[Any]) -> str:
        return listed(list(map(self.of_module, modules)))

    def _as_typed(self, path: str) -> str:
        """`model[2].weight` for `2.weight`, which says little on its own."""
        return re.sub(r"\.(\d+)(?![^.])", r"[\1]", f"{self._model}.{path}" if path[0].isdigit() else path)


def listed(names: list[str]) -> str:
    shown = [*names[:NAMED], f"{len(names) - NAMED:,} more"] if len(names) > NAMED else names
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def submodules(top: Any) -> dict[str, Any]:
    """By path, the module itself first. Unlike `named_modules`, it calls nothing that a script could override."""
    found: dict[str, Any] = {}
    seen: set[int] = set()
    waiting = [("", top)]
    while waiting:
        path, module = waiting.pop()
        if module is not None and id(module) not in seen:
            seen.add(id(module))
            found[path] = module
            children = vars(module).get("_modules", {}).items()
            waiting += reversed([(f"{path}.{name}".lstrip("."), child) for name, child in children])
    return found


def own_parameters(module: Any) -> dict[str, Any]:
    return {name: one for name, one in vars(module).get("_parameters", {}).items() if one is not None}


def parameters_in(top: Any) -> Iterator[Any]:
    return (one for module in submodules(top).values() for one in own_parameters(module).values())


def parameters_of(optimizer: Any) -> list[Any]:
    return [one for group in vars(optimizer).get("param_groups", ()) for one in group["params"]]


def gradient_of(parameter: Any) -> Any:
    """Asking a tensor that is no leaf for its gradient would print a warning."""
    return parameter.grad if parameter.is_leaf else None
