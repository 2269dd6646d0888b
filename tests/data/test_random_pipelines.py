"""STEPSIGHT_PIPELINE_SEEDS=100:600 tries other pipelines."""

import os

import pytest
from data.random_pipelines import Pipeline

from stepsight import data

SEEDS = range(*map(int, os.environ.get("STEPSIGHT_PIPELINE_SEEDS", "0:20").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_optimised_equals_a_fresh_original_for_three_epochs(seed, request, tmp_path):
    request.getfixturevalue("eager" if seed % 3 else "eager_with_gains")
    if seed % 2:
        request.getfixturevalue("maps_stay_inside")
    expected = Pipeline(seed).read()
    pipeline = Pipeline(seed)
    original = pipeline.dataset
    options = [{}, {}, {"memory_budget": 0}, {"memory_budget": 2000, "cache_dir": tmp_path}, {"checkpointable": True}]
    plan = data.plan(original, **options[seed % len(options)])
    story = f"{pipeline.steps}\n{plan}"
    pipeline.dataset = plan.apply()

    assert not [note for note in plan.notes if "did not behave" in note], story
    assert pipeline.dataset.element_spec == original.element_spec, story
    assert int(pipeline.dataset.cardinality()) == int(original.cardinality()), story
    is_same = pipeline.read() == expected
    assert is_same, story
    assert isinstance(data.lint(original), list)
