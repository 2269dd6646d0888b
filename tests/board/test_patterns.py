import pytest

from stepsight.board.routing import BadRequestError
from stepsight.board.tensorboard.hparams_groups import _matcher
from stepsight.runs.run import natural_order


@pytest.mark.parametrize(
    ("pattern", "cause"), [("(a|aa)+$", "took more than"), ("(a{999}){999}", "multiply"), ("(", "no regular")]
)
def test_a_pattern_cannot_stall_the_board(pattern, cause):
    with pytest.raises(BadRequestError, match=cause):
        _matcher(pattern)("a" * 80 + "!")


def test_runs_sort_by_their_numbers():
    assert sorted(["run10", "run9"], key=natural_order) == ["run9", "run10"]
    assert natural_order("lr0.01") != natural_order("lr0.001")
