"""Explains why a pipeline stage or a data loader is slow, and what to change."""

from stepsight.bottlenecks.analysis import Analysis
from stepsight.bottlenecks.stages.matching import MatchedStage
from stepsight.model.stage_kinds import LOADERS, OUR_CACHE, READERS, located
from stepsight.model.units import counted, duration

OPTIMIZE = "`stepsight.data.optimize(dataset)` makes such changes where the data stays the same."
AUTOTUNE = "num_parallel_calls=tf.data.AUTOTUNE"
POOL_SIZE = "`threading.private_threadpool_size` in `tf.data.Options`"
BEYOND_CORE_COUNT = f"To run more calls than there are cores, also raise {POOL_SIZE}."
CHEAPER = "make it cheaper: cache what does not change between epochs, or map batches"
# Advice that could change the data must state the condition under which it is safe.
IF_REPEATABLE = "if nothing before it is random or shuffled"
SPLIT_STREAM = (
    "Every worker reads all of an IterableDataset, which repeats its data, unless its `__iter__` splits it by "
    "`torch.utils.data.get_worker_info()`."
)
WORKER_COPIES = "Each worker has a copy of the dataset, so open files and seed your own random generators per worker."
IF_UNCHANGING = "unless you change the dataset between epochs, which such workers would not see"
CACHE_STILL_FILLING = (
    "If the data fits, later epochs will not wait: capture one of those, with a longer warm-up. "
    "To see which stage is slow, capture once with `STEPSIGHT_OPTIMIZE=0`."
)
# A judgement: suggest prefetching only if it would hide at least this share of the wait.
WORTH_PREFETCHING = 0.2


def advice_without_stage(analysis: Analysis) -> str:
    if analysis.pipeline:
        return "No tf.data stage in this trace accounts for the wait. Time them with `stepsight.data.benchmark`."
    return (
        "Load the next batch while this one trains: in a background thread or worker processes, "
        "or with a loader that does so (tf.data, Grain, a DataLoader). Give each worker its own share of the data."
    )


def explain_stage(analysis: Analysis, slow: MatchedStage) -> tuple[str, str]:
    stage = slow.stage
    if stage.kind in LOADERS:
        return _explain_loader(slow)
    label = located(stage, analysis.stages)
    cause = f"{duration(stage.wait_ms)} of it is {label}" if stage.wait_ms else f"It comes from {label}"
    if stage.name == OUR_CACHE:
        return f"{cause}, which waits for the stages before it.", CACHE_STILL_FILLING
    how, advice = _explain_map(slow) if stage.kind == "Map" else _explain_other(analysis, slow)
    if slow.traced and slow.traced.fused_with_next:
        how += " (tf.data fused it with the next stage, which may be the slow one)"
    is_prefetched = any(
        matched.stage.kind == "Prefetch" for matched in analysis.pipeline[analysis.pipeline.index(slow) :]
    )
    if not is_prefetched and analysis.step_ms - analysis.ms("input") > WORTH_PREFETCHING * analysis.ms("input"):
        advice += " End the pipeline with `.prefetch(tf.data.AUTOTUNE)`."
    return f"{cause}{how}.", f"{advice} {OPTIMIZE}"


def _explain_map(slow: MatchedStage) -> tuple[str, str]:
    stage, traced = slow.stage, slow.traced
    calls = stage.parallelism or 1
    calling = ", which calls Python" if stage.python else ", which runs"
    python = " Threads help Python only while it waits or is in native code; else use TensorFlow ops." * stage.python
    python += " The function must be safe to call from several threads." * stage.python
    if not slow.is_parallel and calls <= 1:
        return f"{calling} on one element at a time", f"Give this map `{AUTOTUNE}`.{python}"
    how = f"{calling} on {'one element' if round(calls) == 1 else f'{calls:.0f} elements'} at a time"
    if slow.pool_threads:
        return (
            f"{calling} on {counted(slow.pool_threads, 'element')} at a time: it asks for {calls:.0f}, "
            "but tf.data has no more threads",
            f"If it mostly waits, as for a disk or the network, set {POOL_SIZE} to {calls:.0f} too, and apply it with "
            f"`dataset.with_options(options)`. If it computes, {CHEAPER}.{python}",
        )
    if slow.is_parallel and not (traced and traced.autotuned):
        return how, f"Raise its `num_parallel_calls`, or pass `tf.data.AUTOTUNE`. {BEYOND_CORE_COUNT}{python}"
    if stage.python:
        return (
            how,
            "AUTOTUNE stops at the number of cores: if it mostly waits, set both `num_parallel_calls` and "
            f"{POOL_SIZE} higher.{python}",
        )
    return how, f"It is parallel already, so {CHEAPER}."


def _explain_other(analysis: Analysis, slow: MatchedStage) -> tuple[str, str]:
    kind = slow.stage.kind
    if kind == "Generator":
        return (
            ", which runs Python on one element at a time",
            f"Let the generator yield only paths or indices, and load them in a map with `{AUTOTUNE}`.",
        )
    if kind in READERS or kind == "CSV":
        index = analysis.pipeline.index(slow)
        readers = max(
            [
                matched.stage.parallelism or 1
                for matched in analysis.pipeline[index:]
                if matched.stage.kind in (kind, "Interleave")
            ]
        )
        return (
            f", which reads {'one file' if readers < 1.5 else f'{readers:.0f} files'} at a time",
            f"Read more files at once, with `num_parallel_reads` or an interleave with `{AUTOTUNE}`, "
            "which changes the records' order. Or add a cache, if they fit and the files are not shuffled. "
            "Compression and remote storage both slow a reader.",
        )
    advice = {
        "Filter": f"A filter is serial: compute its condition in a map with `{AUTOTUNE}`, "
        f"or cache after it {IF_REPEATABLE}.",
        "Interleave": f"Give it `{AUTOTUNE}`, with a fixed `cycle_length` to keep the order, and keep its function "
        "cheap: it runs for every input element.",
        "FlatMap": f"Use `interleave` with `{AUTOTUNE}` instead; `cycle_length=1` keeps the order.",
        "Batch": f"Copying elements into batches is the cost: give `batch` `{AUTOTUNE}`, "
        "or use smaller dtypes where the values fit.",
        "Shuffle": "Shuffle file names or indices before loading them. A smaller buffer is faster too, but mixes less.",
        "Cache": "The cache itself is slow: keep it in memory or on a faster disk, or cache smaller elements.",
    }
    fixed_cost = f"Each element costs a fixed time here, so batch earlier, or add a cache after it {IF_REPEATABLE}."
    return "", advice.get(kind, fixed_cost)


def _explain_loader(slow: MatchedStage) -> tuple[str, str]:
    stage = slow.stage
    label = located(stage, [])
    if not (stage.parallelism or slow.is_parallel):
        return f"With no workers, {label} loads each batch inside the step.", more_workers(slow)
    workers = counted(stage.parallelism, "worker").removeprefix("1 ") if stage.parallelism else "workers"
    return f"The {workers} of {label} cannot keep up.", more_workers(slow)


def more_workers(loader: MatchedStage) -> str:
    has_workers = loader.stage.parallelism or loader.is_parallel
    cheaper = "cheaper: decode and resize once, beforehand."
    if loader.stage.kind != "DataLoader":
        if has_workers:
            return f"Raise `workers` if cores are free, or make `__getitem__` {cheaper}"
        return "Give it `workers` (try the number of cores), if `__getitem__` is safe to call from several threads."
    # A capture notes a length only for a dataset that is read by index, and whose indices the loader deals out.
    if not (loader.noted and loader.noted.elements):
        change = "raise `num_workers`" if has_workers else "give it `num_workers`"
        return f"{SPLIT_STREAM} If yours does, or is read by index, {change}. Or make loading {cheaper}"
    if has_workers:
        return f"Raise `num_workers` if cores are free, or make `__getitem__` {cheaper}"
    return (
        f"Give it `num_workers` (try the number of cores). {WORKER_COPIES} "
        f"Add `persistent_workers=True`, {IF_UNCHANGING}."
    )
