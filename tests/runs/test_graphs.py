import json

import pytest

from stepsight.runs.plugins.keras_graphs import keras_nodes
from stepsight.wire.messages import UnreadableValueError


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
def test_an_unknown_keras_description_gives_a_clear_error(description):
    with pytest.raises(UnreadableValueError, match="Keras model"):
        keras_nodes(description)


def test_half_a_surrogate_pair_spoils_only_its_name():
    assert [node.name for node in keras_nodes(json.dumps(layer("a\ud800")).encode())] == ["a?"]


def test_outputs_that_repeat_do_not_multiply_with_depth():
    model = layer("m")
    for _ in range(40):
        config = {"name": "m", "layers": [model], "input_layers": [], "output_layers": [["m", 0, 0]] * 9}
        model = {"class_name": "Functional", "config": config}
    stack = {"class_name": "Sequential", "config": {"name": "net", "layers": [model, layer("last")]}}
    assert keras_nodes(json.dumps(stack).encode())[-1].inputs == ["net" + "/m" * 41]


def test_a_scope_with_an_endless_name_is_refused():
    model = {"class_name": "Sequential", "config": {"name": "n" * 1000, "layers": [layer("x")]}}
    with pytest.raises(UnreadableValueError, match="more than 1,000 characters"):
        keras_nodes(json.dumps(model).encode())
