"""Which fetches of a warm-up go together."""

from itertools import pairwise

import pytest

from stepsight.capture.steps.bursts import LONGEST_BURST, Bursts


def watched(loop):
    """In `loop`, f is a fetch, T is training, and a dot says that the fetch before it found the data used up."""
    bursts, joined = Bursts(), []
    for before, now in pairwise(f" {loop}"):
        if now == "f":
            joined.append(bursts.joins_warm_up_step(has_trained=before == "T"))
        elif now == ".":
            bursts.data_ended()
    return bursts, joined


@pytest.mark.parametrize(
    ("loop", "settled", "size"),
    [
        pytest.param("fTfTf", True, 1, id="one batch a step"),
        pytest.param("fTf.fTf.fTf.f", True, 1, id="one batch an epoch"),
        pytest.param("fTf.TfTf.Tf", True, 1, id="work between epochs"),
        pytest.param("ffff", True, 1, id="only reading"),
        pytest.param("ffTfTf", True, 1, id="one batch ahead"),
        pytest.param("fTffTf", False, 1, id="a skipped batch"),
        pytest.param("fTffTfTf", True, 1, id="after a skipped batch"),
        pytest.param("ffffTfffTf", False, 1, id="accumulating, seen once"),
        pytest.param("ffffTfffTfffTf", True, 3, id="accumulating"),
        pytest.param("ffTfffT" * 4 + "f", True, 1, id="never steady"),
        pytest.param("ffTffT" + "f" * (LONGEST_BURST + 1), True, 1, id="training that cannot be seen"),
    ],
)
def test_the_size_of_a_step(loop, settled, size):
    bursts, _ = watched(loop)
    assert (bursts.is_settled, bursts.size) == (settled, size)


def test_fetches_join_only_once_the_loop_has_trained_and_recorded_steps_go_by_count():
    bursts, joined = watched("ffTffTf")
    assert joined == [False, False, False, True, False]
    assert [bursts.joins_recorded_step() for _ in range(4)] == [True, False, True, False]
