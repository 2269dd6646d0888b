import pytest

from stepsight.health.names import losses_need_not_fall, recognise
from stepsight.health.training import trainings_among

SPELLINGS = {
    "loss": "loss train/loss Loss/train train_loss_step train_loss_epoch epoch_loss batch_loss trainLoss trainloss "
    "training_loss losses/total_loss train/cross_entropy cost",
    "validation-loss": "val_loss val/loss eval/loss Loss/test valid_loss_epoch evaluation_loss_vs_iterations valloss",
    "gradient-norm": "train/grad_norm GradNorm gradnorm grad_2.0_norm_total grad_norm/0.weight gnorm gradients/l2",
    "learning-rate": "lr lr-Adam lr-SGD/pg1 train/learning_rate epoch_learning_rate LearningRate",
    "throughput": "time/fps samples_per_second tokens/s global_step/sec charts/SPS",
    "other": "loss_scale max_grad_norm valid_loss_step/epoch_0 losses/approx_kl eval/samples_per_second "
    "lr-SGD-momentum grad_mean/l2 glossary hp_metric best_loss",
}


@pytest.mark.parametrize(("role", "tag"), [(role, tag) for role, tags in SPELLINGS.items() for tag in tags.split()])
def test_a_tag_is_known_by_its_name(role, tag):
    assert recognise(tag).role == role


def test_a_total_is_told_from_a_term_or_a_layer():
    assert not any(recognise(tag).subject for tag in ("grad_2.0_norm_total", "train/grad_norm", "losses/total_loss"))
    assert all(recognise(tag).subject for tag in ("grad_2.0_norm/net.0.weight", "grad_norm/2", "train/kl_loss"))


@pytest.mark.parametrize("tags", [["loss", "rollout/ep_rew_mean"], ["Loss/G", "Loss/D"], ["d_loss", "g_loss"]])
def test_losses_need_not_fall_in_reinforcement_learning_and_gans(tags):
    assert losses_need_not_fall(tags)
    assert not losses_need_not_fall(["train/loss", "val/loss", "accuracy"])


def test_sibling_runs_are_one_training():
    runs = ["a/validation", "a/train", "b", "b/loss_train", "b/loss_val", "train_big", "test_2"]
    assert trainings_among(runs) == [
        ["a/train", "a/validation"],
        ["b/loss_train", "b", "b/loss_val"],
        ["train_big"],
        ["test_2"],
    ]
