"""Layer graphs: the JSON description of its model that Keras 2 or 3 logs. A nested model becomes a scope."""

import json
from collections.abc import Iterator
from typing import Any

from stepsight.runs.plugins.graph_model import Node, check_size, shape_text, shortened
from stepsight.wire.messages import UnreadableValueError


def keras_nodes(description: bytes) -> list[Node]:
    nodes: list[Node] = []
    try:
        # JSON can encode half of a surrogate pair, which could not be sent as UTF-8.
        model = json.dumps(json.loads(description), ensure_ascii=False).encode(errors="replace")
        _add(json.loads(model), "", [], nodes)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UnreadableValueError("The logged Keras model is not a description that Stepsight knows.") from None
    return nodes


def _add(layer: dict[str, Any], scope: str, inputs: list[str], nodes: list[Node]) -> list[str]:
    """Add a layer or a whole model, and return the nodes that its outputs come from."""
    check_size(len(nodes) + 1, scope)
    config = layer["config"]
    if isinstance(config, list):  # a Sequential before Keras 2.2.3
        config = {"layers": config}
    name = scope + _name(layer)
    if not config.get("layers"):
        shape = config.get("batch_shape") or config.get("batch_input_shape")
        attributes = {key: _setting_text(value) for key, value in config.items() if key != "name" and value is not None}
        nodes.append(Node(name, str(layer["class_name"]), inputs, [], shape_text(shape) if shape else "", attributes))
        return [name]
    if "output_layers" not in config:
        for inner in config["layers"]:
            inputs = _add(inner, f"{name}/", inputs, nodes)
        return inputs
    return _add_functional(config, f"{name}/", inputs, nodes)


def _add_functional(config: dict[str, Any], scope: str, inputs: list[str], nodes: list[Node]) -> list[str]:
    entries = list(_references(config["input_layers"]))
    fed = {name: inputs[i : i + 1] if len(inputs) == len(entries) else inputs for i, name in enumerate(entries)}
    first_added = len(nodes)
    outputs = {}
    for layer in config["layers"]:
        sources = [scope + name for name in dict.fromkeys(_references(layer.get("inbound_nodes", [])))]
        outputs[scope + _name(layer)] = _add(layer, scope, sources or fed.get(_name(layer), []), nodes)
    # Resolve nested models' outputs last, because a shared layer may take input from a layer listed after it.
    for node in nodes[first_added:]:
        node.inputs = list(dict.fromkeys(end for source in node.inputs for end in outputs.get(source, [source])))
    ends = (end for name in _references(config["output_layers"]) for end in outputs.get(scope + name, []))
    return list(dict.fromkeys(ends))


def _references(value: Any) -> Iterator[str]:
    """The layers named by each [layer, call number, output number] at any depth."""
    if isinstance(value, dict):
        for inner in value.values():
            yield from _references(inner)
    elif isinstance(value, list):
        is_reference = len(value) >= 3 and [type(item) for item in value[:3]] == [str, int, int]
        if is_reference and value[0] != "_CONSTANT_VALUE":
            yield value[0]
        for inner in value[3:] if is_reference else value:
            yield from _references(inner)


def _name(layer: dict[str, Any]) -> str:
    own = layer["config"].get("name") if isinstance(layer["config"], dict) else None
    return str(layer.get("name") or own or layer["class_name"])


def _setting_text(value: Any) -> str:
    if isinstance(value, dict) and "class_name" in value:
        settings = value.get("config")
        named = settings.get("name") if isinstance(settings, dict) and "DTypePolicy" in value["class_name"] else None
        return str(named or value["class_name"])
    return shortened(value if isinstance(value, str) else json.dumps(value))
