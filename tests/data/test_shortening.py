"""Only `tf.strings.split` of one whole string is shortened; what merely looks like it keeps its meaning."""

import pytest
import tensorflow as tf
from data.helpers import Dataset, checked_plan, rewrites, table_of, values

from stepsight import data

pytestmark = pytest.mark.usefixtures("eager")

# Look-alikes agree with a plain split on the first lines, which are all that a sample would check.
LINES = ["a b"] * 70 + ["", " ", "a,b  c,", "a b c d e f", "é ü"]


def truncated_in_the_same_scope(line):
    with tf.name_scope("StringSplit"):
        return tf.strings.split(tf.stack([line]))[0, :3]


@pytest.mark.parametrize(
    "encode",
    [
        tf.strings.split,
        tf.function(lambda line: tf.strings.split(line)),
        lambda line: tf.strings.split(line, ","),
        lambda line: tf.strings.split(line, maxsplit=1),
        lambda line: tf.strings.split(line)[:3],
        lambda line: tf.strings.split(tf.strings.reduce_join(tf.strings.split(line, ","), separator=" ")),
    ],
    ids=["plain", "tf.function", "separator", "maxsplit", "sliced", "twice"],
)
def test_a_split_of_one_string_is_shortened(encode):
    assert "shorten" in rewrites(checked_plan(lambda: Dataset.from_tensor_slices(LINES).map(encode), epochs=1))


@pytest.mark.parametrize(
    "encode",
    [
        truncated_in_the_same_scope,
        lambda line: tf.strings.split([line]).values[:3],
        lambda line: tf.strings.split([line, "z"])[0],
        lambda line: (lambda both: (both[0], both.row_lengths()))(tf.strings.split([line])),
    ],
    ids=["truncated", "values", "two-rows", "shared"],
)
def test_look_alikes_keep_their_data(encode):
    checked_plan(lambda: Dataset.from_tensor_slices(LINES).map(encode), epochs=1)


def test_an_assertion_beside_the_split_still_fails():
    def encode(line):
        words = tf.strings.split(line)
        tf.debugging.assert_less(tf.size(words), 6, message="too many words")
        return words

    plan = data.plan(Dataset.from_tensor_slices(LINES * 3).take(len(LINES)).map(encode), epochs=1)
    assert "shorten" in rewrites(plan)
    with pytest.raises(tf.errors.InvalidArgumentError, match="too many words"):
        values(plan.apply())


def test_looking_at_a_table_logs_no_error(capfd):
    table = table_of({"a": 1})
    plan = checked_plan(lambda: Dataset.from_tensor_slices(LINES).map(lambda x: table.lookup(tf.strings.split(x))))
    assert "shorten" in rewrites(plan)
    assert "UNIMPLEMENTED" not in capfd.readouterr().err
