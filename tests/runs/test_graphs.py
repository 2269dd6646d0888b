import json

import pytest

from stepsight.runs.keras_graphs import keras_nodes
from stepsight.runs.messages import UnreadableValueError


def layer(name, *sources):
    inbound = [[[source, 0, 0, {}] for source in sources]] if sources else []
    return {"class_name": "Dense", "name": name, "config": {"name": name}, "inbound_nodes": inbound}


def test_keras_2_names_inputs_in_plain_lists():
    layers = [layer("x"), layer("left", "x"), layer("sum", "x", "left")]
    config = {"name": "net", "layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [["sum", 0, 0]]}
    nodes = keras_nodes(json.dumps({"class_name": "Functional", "config": config}).encode())
    assert {node.name: node.inputs for node in nodes} == {
        "net/x": [],
        "net/left": ["net/x"],
        "net/sum": ["net/x", "net/left"],
    }


@pytest.mark.parametrize("description", [b"", b"[]", b'{"config": 3}', b"[" * 100_000], ids=range(4))
def test_anything_else_is_refused_by_name(description):
    with pytest.raises(UnreadableValueError, match="Keras model"):
        keras_nodes(description)
