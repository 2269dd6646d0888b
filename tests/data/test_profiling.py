"""What a profile says of an optimised pipeline."""

import time

from data.helpers import Dataset, calling

import stepsight
from stepsight import data
from stepsight.data.rewrites import parallel_maps


def test_a_cache_that_is_being_filled_is_one_stage_and_its_internal_stages_are_not_blamed(tmp_path, monkeypatch):
    monkeypatch.delattr(parallel_maps, "REWRITE")
    waiting = calling(data.pure(lambda n: time.sleep(0.01) or n))
    fast = data.optimize(Dataset.range(400).map(waiting).shuffle(2, seed=1).batch(16))
    for _ in stepsight.profile(fast.take(12), tmp_path, framework="tensorflow"):
        pass
    (profile,) = stepsight.diagnose(tmp_path).profiles
    assert [stage.kind for stage in profile.pipeline][:3] == ["Cache", "Shuffle", "Batch"]
    assert profile.bottleneck.name == "made by stepsight.data"
