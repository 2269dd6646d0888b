"""Move pure maps ahead of shuffles and repeats.

A shuffle picks rows by position alone, so a map that gives one row for each row, whatever came before, yields the
same stream on either side of it. Ahead of it, the map's results can be cached.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import tensorflow as tf

from stepsight.data.draft import Draft
from stepsight.data.effects import BARRIERS, RANDOM_OPS, UNREPEATABLE, Effect
from stepsight.data.flow import does_work
from stepsight.tfgraph.stage import Stage

_ORDERING = ("Shuffle", "Repeat", "Prefetch", "Options")


@dataclass(frozen=True)
class Run:
    """Stages that follow `base`, one after another: maps to move, and the stages to move them past."""

    base: Stage
    stages: tuple[Stage, ...]

    @property
    def maps(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.kind == "Map"]

    @property
    def shuffles(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.kind == "Shuffle"]


def followers(draft: Draft, base: Stage) -> list[Stage]:
    """The shuffles, repeats and pure maps that come straight after a stage."""
    found: list[Stage] = []
    while (following := draft.flow.only_consumer(found[-1] if found else base)) and not following.sealed:
        is_pure_map = following.kind == "Map" and not draft.effects.own(following, *UNREPEATABLE)
        # TensorFlow drops some of these and not others, which decides whether it fuses a shuffle with a repeat.
        is_doubtful = is_pure_map and not does_work(following) and draft.flow.first_downstream(following, "Repeat")
        if is_doubtful or not (is_pure_map or following.kind in _ORDERING):
            break
        found.append(following)
    return found


def hoist(draft: Draft, run: Run) -> Stage:
    """Reorder the run, and return its last map."""
    last = run.base
    for stage in run.maps:
        last = stage.on(last)
    last_map, follows_shuffle = last, False
    repeats_later = [draft.flow.first_downstream(stage, "Repeat") is not None for stage in run.stages]
    for stage, is_repeated in zip(run.stages, repeats_later, strict=True):
        if stage.kind != "Map":
            last = replace(stage, inputs=(last,), spec=last.spec)
            follows_shuffle |= stage.kind == "Shuffle"
        elif follows_shuffle and is_repeated:
            last, follows_shuffle = _keep_apart(last), False
    draft.replace(run.stages[-1], last)
    return last_map


def _keep_apart(upstream: Stage) -> Stage:
    """TensorFlow fuses a shuffle with a repeat that follows it directly, and the fused stage uses up other seeds."""
    plain = ("{ds} = {ds}.with_options(tf.data.Options())  # keeps shuffle and repeat from fusing, as the map did",)
    return Stage(kind="Options", label="with_options", spec=upstream.spec, inputs=(upstream,),
                 settings={"options": tf.data.Options()}, plain=plain)  # fmt: skip


def ahead_of_endless_repeats(draft: Draft) -> None:
    """After an endless repeat of a seeded shuffle, nothing may read ahead. Just before the repeat, it may."""
    for repeat in draft.each(lambda stage: stage.kind == "Repeat" and stage.setting("count") < 0):
        if not draft.effects.up_to(repeat, Effect.RESEEDED) or draft.effects.up_to(repeat, *BARRIERS, *RANDOM_OPS):
            continue
        # A shuffle fused with the repeat fills its buffer from later passes, and so takes seeds from any before it.
        shuffles = (stage for stage in repeat.walk() if stage.kind == "Shuffle")
        if any(draft.effects.up_to(shuffle.input, Effect.RESEEDED) for shuffle in shuffles):
            continue
        if draft.flow.first_downstream(repeat, "IgnoreErrors"):
            continue
        maps: list[Stage] = []
        while (following := draft.flow.only_consumer(maps[-1] if maps else repeat)) and _may_move(draft, following):
            maps.append(following)
        if any(does_work(stage) for stage in maps):
            hoist(draft, Run(repeat.input, (repeat, *maps)))
            names = ", ".join(map(str, maps))
            why = "there it can run in parallel without using up the shuffle's seeds"
            draft.accept("move", maps[0], f"move {names} ahead of {repeat}", why)


def _may_move(draft: Draft, stage: Stage) -> bool:
    return stage.kind == "Map" and not stage.sealed and not draft.effects.own(stage, *BARRIERS, Effect.SEEDED)
