"""Which fetches of a warm-up go together."""

import pytest

from stepsight.capture.bursts import LONGEST_BURST, Bursts


def watched(loop):
    """In `loop`, f is a fetch and T is training."""
    bursts = Bursts()
    joined = [
        bursts.joins_warm_up_step(has_trained=before == "T")
        for before, now in zip(f" {loop}", loop, strict=False)
        if now == "f"
    ]
    return bursts, joined


@pytest.mark.parametrize(
    ("loop", "settled", "size"),
    [
        pytest.param("fTfTf", True, 1, id="one batch a step"),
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
