"""Works out what a tag holds from its name, as written by Keras, Lightning, Hugging Face and hand-written loops."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from stepsight.model.errors import StepsightError

LOSS, VALIDATION_LOSS, GRADIENT_NORM = "loss", "validation-loss", "gradient-norm"
LEARNING_RATE, THROUGHPUT, IGNORE = "learning-rate", "throughput", "ignore"
OVERRIDE_ROLES = (LOSS, VALIDATION_LOSS, GRADIENT_NORM, LEARNING_RATE, THROUGHPUT, IGNORE)
# A loss whose target moves, as in reinforcement learning and GANs, so it need not fall.
MOVING_TARGET_LOSS = "moving-target-loss"
DEAD_SHARE, UPDATE_RATIO, ACCURACY, OTHER = "dead-share", "update-ratio", "accuracy", "other"


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


TRAINING = _set("train training trn tr learn")
VALIDATION = _set("val valid validation validate eval evaluation test testing dev holdout")
LOSSES = _set("loss losses cost nll xent crossentropy logloss")
ERRORS = _set("mse rmse ce bce")
GRADIENTS = _set("grad grads gradient gradients")
CADENCE = _set("step steps epoch epochs batch iter iteration iterations vs per avg average mean running metrics")
TOTALS = _set("total global all overall")
# Next to one of these words, "loss" names a setting or a statistic, as in `loss_scale`.
NOT_A_LOSS = _set("scale scaler scaling weight coef coeff coefficient lambda std var variance best min max time ratio")
NOT_A_LOSS |= _set("count delta diff gap sum cumulative sec seconds ms usd")
REINFORCEMENT = _set("reward rewards rew episode episodes episodic rollout policy actor critic ppo dqn advantage td")
ADVERSARIAL = _set("discriminator disc adversarial adv gan wgan dcgan fake")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


class TagMeaning(NamedTuple):
    role: str
    subject: tuple[str, ...] = ()
    """The words that set it apart within its role, such as a loss's term or a norm's layer. Empty for a total."""


@lru_cache(maxsize=1 << 16)
def words_of(name: str) -> tuple[str, ...]:
    """`valLoss`, `val_loss` and `valloss` all give `val` and `loss`."""
    spaced = re.sub(r"(?i)(?<=[a-z])(?<!log)(loss)\b|(?<=grad)(norm)", lambda found: f" {found[0]}", name)
    spaced = re.sub(r"(?i)cross[-_ ]?entropy", " crossentropy ", spaced)
    return tuple(word.lower() for word in _WORD.findall(spaced))


def checked_overrides(overrides: Mapping[str, str] | None) -> dict[str, str]:
    for pattern, role in (overrides or {}).items():
        if role not in OVERRIDE_ROLES:
            raise StepsightError(f"{role!r}, given for {pattern!r}, is not a role. Use {', '.join(OVERRIDE_ROLES)}.")
    return dict(overrides or {})


def parsed_overrides(pairs: Sequence[str]) -> dict[str, str]:
    if malformed := [pair for pair in pairs if not pair.partition("=")[2]]:
        raise StepsightError(f"{malformed[0]!r} is not ROLE=TAG, as in loss=objective.")
    return checked_overrides({tag: role for role, _, tag in (pair.partition("=") for pair in pairs)})


def matches(tag: str, pattern: str) -> bool:
    return tag == pattern or fnmatchcase(tag, pattern)


def overridden(tag: str, overrides: Mapping[str, str]) -> str | None:
    return next((role for pattern, role in reversed(list(overrides.items())) if matches(tag, pattern)), None)


@lru_cache(maxsize=1 << 16)
def recognise(tag: str) -> TagMeaning:
    words = words_of(tag)
    word_set = set(words)
    subject_words = tuple(word for word in words if word not in TRAINING | VALIDATION | CADENCE | TOTALS)
    if "dead" in word_set or "dormant" in word_set:
        return TagMeaning(DEAD_SHARE, subject_words)
    if {"update", "ratio"} <= word_set:
        return TagMeaning(UPDATE_RATIO, subject_words)
    if "gnorm" in word_set or (word_set & GRADIENTS and _is_norm(tag, word_set)):
        # Lightning names the norm's order: grad_2.0_norm.
        norm_words = words_of(re.sub(r"grad_[\d.]+_norm|[lL]2", "", tag))
        generic = GRADIENTS | TRAINING | CADENCE | TOTALS | _set("norm norms gnorm optim optimizer charts stats")
        return TagMeaning(GRADIENT_NORM, tuple(word for word in norm_words if word not in generic))
    if "lr" in word_set or "learningrate" in "".join(words):
        return TagMeaning(OTHER if word_set & {"momentum", "decay"} else LEARNING_RATE, subject_words)
    if word_set & {"throughput", "fps", "sps", "speed"} or re.search(r"(per|/)[_ ]?s(ec(ond)?)?$", tag.lower()):
        return TagMeaning(OTHER if word_set & (VALIDATION | {"loss", "reward"}) else THROUGHPUT, subject_words)
    if word_set & {"acc", "accuracy"}:
        return TagMeaning(ACCURACY, subject_words)
    last_part = set(words_of(tag.rpartition("/")[2]))
    # A group called "losses" often holds other things too.
    is_loss = (
        word_set & (LOSSES - {"losses"}) or last_part & LOSSES or word_set & ERRORS or subject_words == ("losses",)
    )
    # Old Lightning logs each epoch's validation batches under a separate tag, which is not a curve over the run.
    per_batch = word_set & VALIDATION and ("step" in word_set or "batch" in word_set) and "per" not in word_set
    if is_loss and not word_set & NOT_A_LOSS and not per_batch:
        return TagMeaning(
            VALIDATION_LOSS if word_set & VALIDATION else LOSS,
            tuple(word for word in subject_words if word not in LOSSES),
        )
    return TagMeaning(OTHER)


def _is_norm(tag: str, words: set[str]) -> bool:
    """Rules out clipping thresholds, and other statistics of a layer that happens to be called `l2` or `norm`."""
    is_setting = re.search(r"(?i)(max|clip|clipped)_?grad|norm_?(clip|threshold|max|std)|penalty", tag)
    is_statistic = re.search(r"(?i)grad[a-z]*_(mean|std|var|min|max)|[/_](mean|std|var|min|max)$", tag)
    return bool(words & {"norm", "norms"} or "l2" in tag.lower()) and not is_setting and not is_statistic


def run_has_moving_target(run: str) -> bool:
    """Goes by the run's name: `add_scalars` puts each network of a GAN in its own run, whose only tag is `loss`."""
    words = set(words_of(run.rpartition("/")[2]))
    networks = _set("generator discriminator actor critic policy gan dcgan wgan ppo dqn")
    return bool(words & networks or (words & LOSSES and words & _set("g d gen dis disc value")))


def losses_need_not_fall(tags: list[str]) -> bool:
    """In reinforcement learning and adversarial training the target moves, so a loss may do anything."""
    all_words = {word for tag in tags for word in words_of(tag)}
    if all_words & (REINFORCEMENT | ADVERSARIAL | {"epsilon", "return", "returns"}):
        return True
    terms = {word for tag in tags if (name := recognise(tag)).role == LOSS for word in name.subject}
    return bool(terms & {"g", "gen", "generator"} and terms & {"d", "dis"}) or bool(terms & {"q", "qf", "value"})
