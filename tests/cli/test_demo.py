from statistics import median

import pytest
from made_traces import stepsight_command
from real_captures import decodes_images

import stepsight


@pytest.mark.framework_process
def test_the_demo_finds_the_slow_stage_and_speeds_it_up(tmp_path):
    done = stepsight_command("demo", "--out", "runs", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    output = " ".join(done.stdout.split())
    assert "from map load_photo (training.py:" in output
    assert "Same data: 24 batches" in output
    assert output.endswith("stepsight --logdir runs")
    after, before = stepsight.diagnose(tmp_path / "runs").profiles
    # Decoding does tens of times the work of any other stage, and a median ignores a pause of a busy machine.
    assert before.bottleneck.name == "load_photo"
    assert median(step.parts_ms["input"] / step.ms for step in before.per_step) > 0.5
    # The optimised steps are so short that any wait for a core is a large share of them, so check what ran instead.
    assert [decodes_images(tmp_path / "runs" / run) for run in ("before", "after")] == [True, False]
    assert after.steps == before.steps
    losses = [stepsight.read(tmp_path / "runs")[run]["loss"].values for run in ("before", "after")]
    assert len(losses[0]) == len(losses[1]) == 36
