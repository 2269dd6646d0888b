"""Lift the final maps out of an interleave's or flat_map's function, so that other rewrites can speed them up.

A map handles each element independently, so the stream stays the same. Safe where the stage may handle elements in
groups and has no random op, since a random op inside the function restarts for each input.
"""

from __future__ import annotations

import re
from dataclasses import replace

from stepsight.data.analysis.effects import RANDOM_OPS
from stepsight.data.analysis.flow import does_work
from stepsight.data.analysis.probing import Sample
from stepsight.data.analysis.verifying import difference_between
from stepsight.data.drafting.draft import Draft
from stepsight.data.drafting.marks import GROUPS
from stepsight.data.drafting.rewrite import Rewrite
from stepsight.data.rewrites import parallel_maps, parallel_readers, shortening, vectorising
from stepsight.tfgraph import building, element_ops, internals
from stepsight.tfgraph.functions import inner_maps
from stepsight.tfgraph.stage import Stage

MIN_GAIN = 1.5
"""Lifting has to beat `parallel-read`, which can gain about this much with the maps left inside."""
MAX_CARRIED_BYTES = 4096
"""Values that a map captures from the function, such as the file's name, are copied into every element."""
_ELEMENTS_TO_CHECK = 16
_ELEMENTS_TO_TIME = 128
_PLAIN = ("# Stepsight also lifts a map out of that function, to run it faster.",)


def rewrite(draft: Draft) -> None:
    for stage in draft.each(lambda stage: stage.layout in ("FlatMap", "Interleave", "ParallelInterleave")):
        if not _is_safe(draft, stage) or (last := _lifted(draft, stage)) is None:
            continue
        opener = _opener(last)
        part = draft.part(last, after=opener)
        for improve in (vectorising.rewrite, shortening.rewrite, parallel_maps.rewrite):
            improve(part)
        part.drop_measurements()
        if not part.changes or (gain := _gain(draft, stage, part.root)) is None or gain < MIN_GAIN:
            continue
        new = replace(_with_plain_code(draft, part.root, opener, stage), identity=stage.identity)
        added = set(new.walk()) - set(stage.walk())
        groups = [other.settings[GROUPS] for other in added if GROUPS in other.settings]
        threads = [other.setting("num_parallel_calls") for other in added if other.layout == "ParallelMap"]
        is_exact = not groups and parallel_readers.counts_errors_as_elements(stage)
        draft.replace(stage, new if is_exact else draft.with_fallback(stage, new, max([*groups, *threads], default=1)))
        names = re.compile(f"(?:(?:, )?{re.escape(str(last))})+")
        how = " and ".join(dict.fromkeys(names.sub("it", change.what) for change in part.changes))
        why = f"TensorFlow tunes nothing inside such a function, and outside it Stepsight can {how}"
        draft.accept("lift", stage, f"lift the map out of {stage}", why, gain)


# Before "parallel-read", which would otherwise take the interleave with its maps inside.
REWRITE = Rewrite(id="lift", order=70, apply=rewrite)


def _is_safe(draft: Draft, stage: Stage) -> bool:
    if stage.label == "from_generator" or stage.settings.get("deterministic") == "false":
        return False
    if not any("MapDataset" in op.type and op.type != "FlatMapDataset" for op in stage.function.ops):
        return False
    is_cut_short = draft.flow.early_stop(stage) is not None
    if is_cut_short or draft.effects.own(stage, *RANDOM_OPS):
        return False
    return not draft.obstacle_to_grouping(stage, loses_elements=not parallel_readers.counts_errors_as_elements(stage))


def _lifted(draft: Draft, stage: Stage) -> Stage | None:
    """The stage without its final maps, followed by those maps. None if it has none that do work."""
    if (halves := inner_maps.lifted(stage.function)) is None:
        return None
    opener = replace(stage, functions=(halves.opener,), spec=halves.opener.output_spec.element_spec, identity=object())
    if halves.carried and not _carried_values_are_small(draft.probe.sample(opener), halves.carried):
        return None
    layout, settings = building.map_settings(None)
    last = Stage(kind="Map", label=f"map in {stage.label}", layout=layout, settings=settings, spec=stage.spec,
                 inputs=(_lifted(draft, opener) or opener,), functions=(halves.mapper,), site=stage.site,
                 loader=stage.loader)  # fmt: skip
    return last if does_work(last) or last.input is not opener else None


def _carried_values_are_small(sample: Sample | None, carried: int) -> bool:
    sizes = (element_ops.size_in_bytes(None, element[-carried:]) for element in (sample.elements if sample else ()))
    return sample is not None and max(sizes) <= MAX_CARRIED_BYTES


def _opener(stage: Stage) -> Stage:
    return _opener(stage.input) if stage.kind == "Map" else stage


def _gain(draft: Draft, old: Stage, new: Stage) -> float | None:
    """The speed-up on a sample. None unless both give the same elements."""
    probe = draft.probe
    feed, sample, before = probe.feed(old.input, copied=True), probe.sample(old), probe.cost(old)
    if feed is None or sample is None or before is None:
        return None
    lifted = building.build(new, {old.input: feed})
    if difference_between(probe, building.build_on(old, feed), lifted, _ELEMENTS_TO_CHECK) > 0:
        return None
    after = probe.time(lifted, sample, at_least=_ELEMENTS_TO_TIME)
    return before / after if after else None


def _with_plain_code(draft: Draft, stage: Stage, opener: Stage, whole: Stage) -> Stage:
    """Set the plain code, which quotes the user's function with the maps inside. It can still read in parallel."""
    if stage is not opener:
        upstream = _with_plain_code(draft, stage.input, opener, whole)
        return replace(stage, inputs=(upstream,), plain=_PLAIN if stage.input is opener else ("",))
    if whole.layout == "Interleave" and (sample := draft.probe.sample(whole)) and sample.waits:
        cycle = internals.cycle_length(whole)
        return replace(opener, plain=parallel_readers.plain_on_threads(whole, cycle, cycle))
    return opener
