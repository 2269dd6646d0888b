"""Move maps in front of an endless repeat of a seeded shuffle, since nothing after that repeat may read ahead.

A map handles each element independently, so the stream is the same on either side of the repeat.
"""

from __future__ import annotations

from dataclasses import replace

from stepsight.data.analysis import failures
from stepsight.data.analysis.effects import BARRIERS, RANDOM_OPS, Effect
from stepsight.data.analysis.flow import does_work
from stepsight.data.drafting.draft import ENABLES_NEXT_CHANGE, Draft
from stepsight.data.drafting.rewrite import Rewrite
from stepsight.tfgraph.stage import Stage


def rewrite(draft: Draft) -> None:
    for repeat in draft.each(lambda stage: stage.kind == "Repeat" and stage.setting("count") < 0):
        if not draft.effects.up_to(repeat, Effect.RESEEDED) or draft.effects.up_to(repeat, *BARRIERS, *RANDOM_OPS):
            continue
        # A shuffle that is fused with the repeat fills its buffer from the next pass. Moving a map between them would
        # change when it takes seeds from an earlier shuffle, and when it meets a bad element.
        shuffles = [stage for stage in repeat.walk() if stage.kind == "Shuffle"]
        if any(draft.effects.up_to(one.input, Effect.RESEEDED) or failures.may_fail(one) for one in shuffles):
            continue
        if draft.flow.first_downstream(repeat, "IgnoreErrors") or draft.read_ahead.closes_shuffle(repeat.input):
            continue
        maps: list[Stage] = []
        while (following := draft.flow.only_consumer(maps[-1] if maps else repeat)) and _may_move(draft, following):
            maps.append(following)
        if any(does_work(stage) for stage in maps):
            last = repeat.input
            for stage in maps:
                last = stage.on(last)
            draft.replace(maps[-1], replace(repeat, inputs=(last,), spec=last.spec))
            why = "there it can run in parallel without using up the shuffle's seeds"
            draft.accept(
                "move", maps[0], f"move {', '.join(map(str, maps))} ahead of {repeat}", why, ENABLES_NEXT_CHANGE
            )


REWRITE = Rewrite(id="move", order=10, apply=rewrite, rearranges=True)


def _may_move(draft: Draft, stage: Stage) -> bool:
    return stage.kind == "Map" and not stage.sealed and not draft.effects.own(stage, *BARRIERS, Effect.SEEDED)
