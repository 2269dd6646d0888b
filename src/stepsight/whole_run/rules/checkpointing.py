"""The loop stands still while checkpoints are written."""

from collections.abc import Iterator

from stepsight.model.finding import Finding
from stepsight.model.run_record import source_of
from stepsight.whole_run.run_rule import RunContext, RunRule, named, needs_samples

LESS_OFTEN = "Save less often"
# By the library that saves: the settings that decide how often, and the advice.
LIBRARIES = {
    "transformers": (
        ("save_steps", "save_strategy", "TrainingArguments"),
        "Raise `save_steps`. `save_only_model=True` leaves out the optimiser's state, which you need only to resume.",
    ),
    "lightning": (
        ("ModelCheckpoint",),
        "Raise `every_n_train_steps` or `every_n_epochs` of `ModelCheckpoint`, or write in the background with the "
        "`AsyncCheckpointIO` plugin.",
    ),
    "keras": (
        ("ModelCheckpoint",),
        f"{LESS_OFTEN}: raise `save_freq` of `ModelCheckpoint`, or set `save_best_only=True`.",
    ),
}
SAME_AS = {"pytorch_lightning": "lightning", "tf_keras": "keras"}
BY_FRAMEWORK = {
    "torch": "To write in the background, use `torch.distributed.checkpoint.async_save`, or save a copy from a thread.",
    "jax": "To write in the background, use Orbax's `AsyncCheckpointer`, and wait for it only at the end.",
    "tensorflow": "To write in the background, pass `tf.train.CheckpointOptions(enable_async=True)`.",
}


def check(context: RunContext) -> Iterator[Finding]:
    cost = context.account.cost("checkpoint")
    if not context.is_worth_mentioning(cost.seconds):
        return
    # A final save may be the largest, but the one that recurs is the one to change.
    places = sorted(cost.by_source() or [cost], key=lambda one: (one.occurrences < 2, -one.seconds))
    main = places[0]
    frame, library = main.main.frame, main.main.library.partition(".")[0]
    what = named(frame) if frame else "Saving checkpoints"
    advice = f"{LESS_OFTEN}, and leave out what does not change, such as frozen weights. "
    advice += BY_FRAMEWORK.get(context.account.record.framework or "", "")
    if main.main.in_library and (known := LIBRARIES.get(SAME_AS.get(library, library))):
        setting, advice = context.setting(*known[0]), known[1]
        what, frame = f"Saving checkpoints, under {what},", setting or frame
    repeats = main.occurrences >= 2
    seconds = sum(one.seconds for one in places if one.occurrences >= 2) if repeats else main.seconds
    evidence = f"{what} takes {context.takes(main.seconds)}, {context.how_often(main)}."
    if seconds > 1.1 * main.seconds:
        evidence += f" With the other lines that save, it is {context.takes(seconds)}."
    if context.is_worth_mentioning(seconds):
        severity = context.severity(seconds) if repeats else "info"
        yield context.finding(RULE.id, severity, evidence, advice.strip(), source_of(frame), seconds)


RULE = RunRule(
    id="checkpointing", title="Checkpoints hold up training", part="checkpoint", check=check, needs=needs_samples
)
