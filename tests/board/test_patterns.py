import pytest

from stepsight.board.routing import BadRequestError
from stepsight.board.tensorboard import hparams_groups
from stepsight.runs.run import natural_order


@pytest.mark.parametrize(
    ("pattern", "cause"), [("(a|aa)+$", "took more than"), ("(a{999}){999}", "multiply"), ("(", "not a valid")]
)
def test_a_pattern_cannot_stall_the_dashboard(pattern, cause, monkeypatch):
    monkeypatch.setattr(hparams_groups, "MATCHING_S", 0.05)
    with pytest.raises(BadRequestError, match=cause):
        hparams_groups._matcher(pattern)("a" * 80 + "!")


def test_runs_sort_by_their_numbers():
    assert sorted(["run10", "run9"], key=natural_order) == ["run9", "run10"]
    assert natural_order("lr0.01") != natural_order("lr0.001")
