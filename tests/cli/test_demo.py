from made_traces import stepsight_command

import stepsight


def test_the_demo_finds_the_slow_stage_and_mends_it(tmp_path):
    done = stepsight_command("demo", "--out", "runs", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    output = " ".join(done.stdout.split())
    assert "from map load_photo (training.py:" in output
    assert "Same data: 24 batches" in output
    assert output.endswith("stepsight --logdir runs")
    after, before = stepsight.diagnose(tmp_path / "runs").profiles
    assert (before.verdict, before.bottleneck.name, after.bottleneck) == ("input", "load_photo", None)
    losses = [stepsight.read(tmp_path / "runs")[run]["loss"].values for run in ("before", "after")]
    assert len(losses[0]) == len(losses[1]) == 36
