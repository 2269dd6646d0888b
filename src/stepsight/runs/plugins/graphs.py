"""Op graphs: the GraphDefs that TensorFlow and PyTorch log."""

from collections.abc import Iterable, Iterator
from typing import Any

from stepsight.runs.plugins import media
from stepsight.runs.plugins.graph_model import Node, check_size, shape_text, shortened
from stepsight.runs.plugins.keras_graphs import keras_nodes
from stepsight.wire.messages import parse, text

DTYPES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    7: "string",
    8: "complex64",
    9: "int64",
    10: "bool",
    14: "bfloat16",
    19: "float16",
    20: "resource",
    21: "variant",
}
# TensorFlow 1 marks a reference to a variable by adding this to its type.
REFERENCE = 100


def graph_nodes(plugin: str, data: memoryview) -> list[Node]:
    if plugin == "graph_keras_model":
        return keras_nodes(media.first_string(data))
    if plugin == "graph_def":
        graphs = [parse("Graph", data)]
    elif plugin == "meta_graph_def":
        graphs = [parse("MetaGraph", data).graph]
    else:
        traced = parse("RunMetadata", media.first_string(data))
        graphs = [function.before_optimization for function in traced.functions] or list(traced.partitions)
    check_size(sum(len(part.nodes) for graph in graphs for part in (graph, *graph.library.functions)))
    nodes: list[Node] = []
    for number, graph in enumerate(graphs, 1):
        scope = f"graph_{number}/" if len(graphs) > 1 else ""
        nodes += _convert(graph.nodes, scope)
        for function in graph.library.functions:
            inside = f"{scope}functions/{text(function.signature.name)}/"
            check_size(len(nodes) + len(function.signature.arguments), inside)
            nodes += (Node(inside + text(argument.name), "Argument") for argument in function.signature.arguments)
            nodes += _convert(function.nodes, inside)
    return nodes


def _convert(definitions: Iterable[Any], scope: str) -> Iterator[Node]:
    definitions = list(definitions)
    # PyTorch's names may hold colons; TensorFlow's colons choose one of a node's outputs.
    names = {text(definition.name) for definition in definitions}
    for definition in definitions:
        node = Node(scope + text(definition.name), text(definition.op))
        for source in map(text, definition.inputs):
            name = source.removeprefix("^")
            name = name if name in names else name.partition(":")[0]
            (node.after if source.startswith("^") else node.inputs).append(scope + name)
        if definition.device:
            node.attributes["device"] = text(definition.device)
        for attribute in sorted(definition.attributes, key=lambda attribute: attribute.name):
            name, value = text(attribute.name), _attribute_text(attribute.value)
            if name == "_output_shapes":
                node.shape = value.strip("[]")
            elif value not in ("", "{}"):
                node.attributes[name] = shortened(value)
        yield node


def _attribute_text(attribute: Any) -> str:
    for field, value in attribute.ListFields():
        if field.name != "list":
            return _item_text(field.name, value)
        items = (_item_text(inner.name, item) for inner, values in value.ListFields() for item in values[:50])
        return f"[{', '.join(items)}]"
    return ""


def _item_text(kind: str, value: Any) -> str:
    match kind:
        case "text":
            return text(value)
        case "dtype":
            return DTYPES.get(value % REFERENCE, f"type {value}")
        case "shape":
            return "unknown" if value.unknown_rank else shape_text([part.size for part in value.dimensions])
        case "tensor":
            listed = [*value.floats[:2], *value.doubles[:2], *value.ints[:2], *value.int64s[:2]]
            described = f"{_item_text('dtype', value.dtype)} {_item_text('shape', value.shape)}"
            return f"{described}: {listed[0]:g}" if len(listed) == 1 else described
        case "function":
            return text(value.name)
        case "real":
            return f"{value:g}"
    return str(value)
