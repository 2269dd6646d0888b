"""Functions are traced and compiled again long after the first step."""

from collections.abc import Iterator

from stepsight.model.finding import Finding
from stepsight.model.units import duration
from stepsight.whole_run.run_rule import RunContext, RunRule, named, needs_samples

# A short last batch, and the first evaluation, each compile once more. That is no fault.
MIN_COMPILATIONS = 4
SHAPES = "Pad or bucket the inputs to a few shapes"
ADVICE = {
    "jax": f"{SHAPES}, pass changing numbers as arrays and not as static arguments, and call `jax.jit` once, outside "
    "the loop. `JAX_EXPLAIN_CACHE_MISSES=1` prints each cause.",
    "tensorflow": f"{SHAPES} or give `tf.function` an `input_signature`, pass changing numbers as tensors, and make "
    "the function once, outside the loop.",
    "torch": f"{SHAPES} or pass `dynamic=True` to `torch.compile`, and pass changing numbers as tensors. "
    "`TORCH_LOGS=recompiles` prints each cause.",
}


def check(context: RunContext) -> Iterator[Finding]:
    cost = context.account.cost("compile")
    repeated = [one for one in cost.by_source() if one.occurrences >= MIN_COMPILATIONS]
    seconds = sum(one.repeated_s for one in repeated)
    if not repeated or not context.is_worth_mentioning(seconds, 0.05):
        return
    main = max(repeated, key=lambda one: one.repeated_s)
    assert main.main.frame
    evidence = (
        f"{named(main.main.frame)} compiled in at least {main.occurrences} steps, "
        f"{duration(1000 * main.seconds / main.occurrences)} each time. "
        f"After the first, compiling takes {context.takes(seconds)}."
    )
    advice = ADVICE.get(context.account.record.framework or "", f"{SHAPES}.")
    yield context.finding(RULE.id, context.severity(seconds), evidence, advice, main.main.frame.source, seconds)


RULE = RunRule(
    id="retracing", title="Functions compile again and again", part="compile", check=check, needs=needs_samples
)
