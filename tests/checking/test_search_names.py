import pytest

from stepsight.checking.search_names import names_a_search


@pytest.mark.parametrize(
    "name",
    ["find_lr", "lr_find", "lrfind", "LRFinder.range_test", "LearningRateFinder", "_lr_find", "sweep_learning_rates",
     "find_best_lr", "LrRangeTest", "lr-finder"],
)  # fmt: skip
def test_a_search_is_known_by_its_name(name):
    assert names_a_search([name])


@pytest.mark.parametrize(
    "name", ["train", "beam_search", "ReduceLROnPlateau", "get_lr", "pathfinder", "run_sweep", "SimCLR_search", "scan"]
)
def test_other_names_are_no_search(name):
    assert not names_a_search([name])
