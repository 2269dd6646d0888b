"""What a tag holds, judged by its name as Keras, Lightning, Hugging Face and hand-written loops spell it."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from stepsight.model.errors import StepsightError

LOSS, VALIDATION_LOSS, GRADIENT_NORM = "loss", "validation-loss", "gradient-norm"
LEARNING_RATE, THROUGHPUT, IGNORE = "learning-rate", "throughput", "ignore"
NAMEABLE_ROLES = (LOSS, VALIDATION_LOSS, GRADIENT_NORM, LEARNING_RATE, THROUGHPUT, IGNORE)
# A loss that need not fall, as in reinforcement learning and GANs.
FREE_LOSS = "free-loss"
DEAD_SHARE, UPDATE_RATIO, ACCURACY, OTHER = "dead-share", "update-ratio", "accuracy", "other"


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


TRAINING = _set("train training trn tr learn")
VALIDATION = _set("val valid validation validate eval evaluation test testing dev holdout")
LOSSES = _set("loss losses cost nll xent crossentropy logloss")
ERRORS = _set("mse rmse ce bce")
GRADIENTS = _set("grad grads gradient gradients")
CADENCE = _set("step steps epoch epochs batch iter iteration iterations vs per avg average mean running metrics")
WHOLE = _set("total global all overall")
# With one of these, "loss" names a setting or a statistic.
NOT_A_LOSS = _set("scale scaler scaling weight coef coeff coefficient lambda std var variance best min max time ratio")
NOT_A_LOSS |= _set("count delta diff gap sum cumulative sec seconds ms usd")
REINFORCEMENT = _set("reward rewards rew episode episodes episodic rollout policy actor critic ppo dqn advantage td")
ADVERSARIAL = _set("discriminator disc adversarial adv gan wgan dcgan fake")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


class Name(NamedTuple):
    role: str
    subject: tuple[str, ...] = ()
    """The words that tell it from others of its role: a loss's term, a norm's layer. Empty for the whole."""


@lru_cache(maxsize=1 << 16)
def words_of(name: str) -> tuple[str, ...]:
    """`valLoss`, `val_loss` and `valloss` all give `val` and `loss`."""
    spaced = re.sub(r"(?i)(?<=[a-z])(?<!log)(loss)\b|(?<=grad)(norm)", lambda found: f" {found[0]}", name)
    spaced = re.sub(r"(?i)cross[-_ ]?entropy", " crossentropy ", spaced)
    return tuple(word.lower() for word in _WORD.findall(spaced))


def checked_overrides(overrides: Mapping[str, str] | None) -> dict[str, str]:
    for pattern, role in (overrides or {}).items():
        if role not in NAMEABLE_ROLES:
            raise StepsightError(f"{role!r}, given for {pattern!r}, is no role. Use {', '.join(NAMEABLE_ROLES)}.")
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
def recognise(tag: str) -> Name:
    words = words_of(tag)
    has = set(words)
    plain = tuple(word for word in words if word not in TRAINING | VALIDATION | CADENCE | WHOLE)
    if "dead" in has or "dormant" in has:
        return Name(DEAD_SHARE, plain)
    if {"update", "ratio"} <= has:
        return Name(UPDATE_RATIO, plain)
    if "gnorm" in has or (has & GRADIENTS and _is_norm(tag, has)):
        # Lightning names the norm's order: grad_2.0_norm.
        ordered = words_of(re.sub(r"grad_[\d.]+_norm|[lL]2", "", tag))
        unnamed = GRADIENTS | TRAINING | CADENCE | WHOLE | _set("norm norms gnorm optim optimizer charts stats")
        return Name(GRADIENT_NORM, tuple(word for word in ordered if word not in unnamed))
    if "lr" in has or "learningrate" in "".join(words):
        return Name(OTHER if has & {"momentum", "decay"} else LEARNING_RATE, plain)
    if has & {"throughput", "fps", "sps", "speed"} or re.search(r"(per|/)[_ ]?s(ec(ond)?)?$", tag.lower()):
        return Name(OTHER if has & (VALIDATION | {"loss", "reward"}) else THROUGHPUT, plain)
    if has & {"acc", "accuracy"}:
        return Name(ACCURACY, plain)
    last_part = set(words_of(tag.rpartition("/")[2]))
    # A group called "losses" often holds other things too.
    is_loss = has & (LOSSES - {"losses"}) or last_part & LOSSES or has & ERRORS or plain == ("losses",)
    # Old Lightning logs each epoch's validation batches under a tag of their own: those are no curve over time.
    per_batch = has & VALIDATION and ("step" in has or "batch" in has) and "per" not in has
    if is_loss and not has & NOT_A_LOSS and not per_batch:
        return Name(VALIDATION_LOSS if has & VALIDATION else LOSS, tuple(word for word in plain if word not in LOSSES))
    return Name(OTHER)


def _is_norm(tag: str, words: set[str]) -> bool:
    """Not a clipping threshold, nor another statistic of a layer that is itself called `l2` or `norm`."""
    is_setting = re.search(r"(?i)(max|clip|clipped)_?grad|norm_?(clip|threshold|max|std)|penalty", tag)
    is_statistic = re.search(r"(?i)grad[a-z]*_(mean|std|var|min|max)|[/_](mean|std|var|min|max)$", tag)
    return bool(words & {"norm", "norms"} or "l2" in tag.lower()) and not is_setting and not is_statistic


def run_has_moving_target(run: str) -> bool:
    """`add_scalars` gives each player of a GAN a run of its own, whose only tag is `loss`."""
    words = set(words_of(run.rpartition("/")[2]))
    players = _set("generator discriminator actor critic policy gan dcgan wgan ppo dqn")
    return bool(words & players or (words & LOSSES and words & _set("g d gen dis disc value")))


def losses_need_not_fall(tags: list[str]) -> bool:
    """In reinforcement learning and adversarial training the target moves, so a loss may do anything."""
    everything = {word for tag in tags for word in words_of(tag)}
    if everything & (REINFORCEMENT | ADVERSARIAL | {"epsilon", "return", "returns"}):
        return True
    terms = {word for tag in tags if (name := recognise(tag)).role == LOSS for word in name.subject}
    return bool(terms & {"g", "gen", "generator"} and terms & {"d", "dis"}) or bool(terms & {"q", "qf", "value"})
