"""Zips whose inputs belong together, but come in different orders.

The pipeline shows whether the orders differ, but not whether the inputs belong together: MixUp, GANs and
semi-supervised training pair elements at random on purpose. So a finding needs evidence of pairing, and is an error
only if that evidence is strong.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
import tensorflow as tf

from stepsight.data.analysis.effects import is_seeded
from stepsight.data.analysis.flow import CACHES
from stepsight.data.lints import lineage
from stepsight.data.lints.context import LintContext, draws_statelessly, reshuffles
from stepsight.data.lints.rule import Violation, rule
from stepsight.model.finding import SEVERITIES, Severity
from stepsight.tfgraph.element_ops import flat_specs
from stepsight.tfgraph.stage import Stage

_SIZES = ("count", "batch_size", "num_shards", "index", "size", "shift", "stride")
_TARGET_NAMES = re.compile(r"mask|label|target|annot|trimap|truth|seg|depth|caption|transcri|(?<![a-z])gt(?![a-z])")
# As in CycleGAN's trainA and trainB.
_DOMAIN_NAMES = re.compile(r"(train|test|val)_?[ab](?![a-z])|domain|style|unpaired|unlabel")


@dataclass(frozen=True)
class Branch:
    path: list[Stage]
    """The stages from the elements' source to the zip's input."""
    own: list[Stage]
    """The end of the path, which the other branch does not share."""

    @property
    def origin(self) -> Stage:
        return self.path[0]

    @property
    def parts(self) -> list[tf.TensorSpec]:
        return flat_specs(self.path[-1].spec)


@rule("zip-after-shuffle", order=130)
def misaligned_inputs(context: LintContext) -> Iterator[Violation]:
    for zipped in context.stages("Zip"):
        if not any(stage.kind == "Shuffle" for stage in zipped.walk()):
            continue
        paths = _data_paths(context, zipped)
        found = (_check_pair(context, zipped, *pair, among=len(paths)) for pair in itertools.combinations(paths, 2))
        if worst := max(filter(None, found), key=lambda one: SEVERITIES.index(one.severity), default=None):
            yield worst


def _check_pair(
    context: LintContext, zipped: Stage, left: list[Stage], right: list[Stage], *, among: int
) -> Violation | None:
    ours, theirs = (Branch(path, [s for s in path if s not in other]) for path, other in ((left, right), (right, left)))
    if not _select_alike(context, ours, theirs):
        return None
    shared = left[0].walk() if left[0] is right[0] else iter(())
    twice = next((s for s in (*shared, *left) if s not in ours.own and reshuffles(s) and _mixes(context, s)), None)
    shuffles = [[stage for stage in branch.own if _mixes(context, stage)] for branch in (ours, theirs)]
    if shuffles != [[], []] and not _same_orders(context, ours, theirs):
        severity = _severity_if_paired(context, ours, theirs, one_sided=not all(shuffles), among=among)
        culprit, *others = (own[0] for own in shuffles if own)
        cause = f"{culprit} and {others[0]} give different orders" if others else f"only one goes through {culprit}"
    elif twice is not None:
        severity, culprit = _severity_of_two_views(ours, theirs), twice
        cause = f"each reads {twice} by itself, and gets an order of its own"
        if cache := next((s for s in left if s.kind in CACHES and s not in ours.own and twice in s.walk()), None):
            severity, cause = severity and "warning", f"until {cache} has filled, {cause}"
    else:
        return None
    if severity is None:
        return None
    evidence = f"{zipped} pairs elements at random: of two of its inputs, {cause}"
    evidence += "" if severity == "error" else ". That is a mistake if they belong together"
    advice = "Zip first and shuffle the pairs; for a loader or list_files, pass shuffle=False"
    if ours.origin is theirs.origin:
        advice = "Make both parts in one map, or zip first and shuffle the pairs"
    return Violation(severity, culprit, evidence, advice)


def _data_paths(context: LintContext, zipped: Stage) -> list[list[Stage]]:
    first, *rest = paths = [_path_to(context, stage) for stage in zipped.inputs]
    # `zip(Dataset.range(n), ds)` is `enumerate` by hand, unless both are ranges.
    counts = first[-1].kind == "Range" and not any(path[0].kind == "Range" for path in rest)
    return [path for path in (rest if counts else paths) if _is_data(context, path)]


def _path_to(context: LintContext, stage: Stage) -> list[Stage]:
    """The path from a source to this stage.

    A nested zip is followed through its first data input, and checked separately.
    """
    if stage.kind == "Zip":
        return [*next(iter(_data_paths(context, stage)), []), stage]
    is_origin = len(stage.inputs) != 1 or stage.label == "from_generator"
    return [stage] if is_origin else [*_path_to(context, stage.input), stage]


def _is_data(context: LintContext, path: list[Stage]) -> bool:
    """False for positions, seeds, noise and constants, which can be paired with any element."""
    origin = path[0]
    if origin.kind == "Tensors":
        return any(stage.kind in ("FlatMap", "Interleave", "Unbatch") for stage in path)
    if origin.kind in ("Random", "Zip") or origin.label == "enumerate" or _is_constant(origin):
        return False
    if origin.label == "from_generator" and context.fresh_draws(origin):
        return False
    maps = [stage for stage in path if stage.kind == "Map"]
    if origin.kind == "Range" and maps and (draws_statelessly(maps[0]) or context.fresh_draws(maps[0])):
        return False
    return all(any(lineage.arguments_behind(stage.function)) for stage in maps)


def _is_constant(source: Stage) -> bool:
    """Whether all elements are equal, as the labels of one class are. Large features are not checked."""
    tensors = source.settings["tensors"] if source.label == "from_tensor_slices" else []
    if len(tensors) != 1 or tensors[0].dtype == tf.variant or tensors[0].shape.rank > 2 or tensors[0].shape[0] < 2:
        return False
    ends = tensors[0][0].numpy(), tensors[0][-1].numpy()
    return np.array_equal(*ends) and bool((tensors[0].numpy() == ends[0]).all())


def _select_alike(context: LintContext, ours: Branch, theirs: Branch) -> bool:
    """Inputs that are filtered, cut or batched differently would not line up without a shuffle either."""
    if any(stage.kind == "Other" for stage in (*ours.own, *theirs.own)):
        return False
    # A shorter set is often repeated to match a longer one. If the sizes are known, they are compared instead.
    ignored = "Repeat" if min(_size(context, ours), _size(context, theirs)) >= 0 else None
    left, right = (sorted(step for step in _regroupings(b.own) if step[0] != ignored) for b in (ours, theirs))
    filters = ([stage for stage in b.own if stage.kind in ("Filter", "TakeWhile")] for b in (ours, theirs))
    return left == right and lineage.same_functions(*filters)


def _regroupings(stages: list[Stage]) -> list[tuple[object, ...]]:
    kinds = ("Take", "Skip", "Shard", "Batch", "Unbatch", "Repeat", "Window")
    return [(s.kind, *(s.setting(name) for name in _SIZES if name in s.settings)) for s in stages if s.kind in kinds]


def _mixes(context: LintContext, stage: Stage) -> bool:
    if stage.kind != "Shuffle":
        return False
    return stage.setting("buffer_size") != 1 and context.flow.cardinality(stage) not in (0, 1)


def _same_orders(context: LintContext, ours: Branch, theirs: Branch) -> bool:
    """Two shuffles agree if they have the same seed, and are given as many elements with as large a buffer."""
    orders: list[list[object]] = []
    for branch in (ours, theirs):
        orders.append([])
        for place, stage in enumerate(branch.own):
            if _mixes(context, stage):
                size, buffer = context.flow.cardinality(stage), stage.setting("buffer_size")
                seeds = (stage.setting("seed"), stage.setting("seed2")) if is_seeded(stage) else stage
                batches = [step for step in _regroupings(branch.own[:place]) if step[0] == "Batch"]
                # Where the size is unknown, either buffer may hold everything.
                held = None if size < 0 else size if buffer < 0 else min(size, buffer)
                orders[-1].append([seeds, reshuffles(stage), batches, held])
    if len(orders[0]) != len(orders[1]):
        return False
    pairs = zip(*orders, strict=True)
    return all(a[:3] == b[:3] and (a[3] == b[3] or None in (a[3], b[3])) for a, b in pairs)


def _severity_of_two_views(ours: Branch, theirs: Branch) -> Severity | None:
    """The severity when two inputs read the same shuffle. MixUp does so on purpose, with identical branches."""
    if lineage.same_functions(ours.own, theirs.own):
        return "warning" if len(ours.parts) == 1 and any(stage.functions for stage in ours.own) else None
    return "warning" if len(ours.parts) > 1 and len(theirs.parts) > 1 else "error"


def _severity_if_paired(
    context: LintContext, ours: Branch, theirs: Branch, *, one_sided: bool, among: int
) -> Severity | None:
    is_alike = ours.parts == theirs.parts
    fewer, more = sorted((ours.parts, theirs.parts), key=len)
    # Random pairs are intended for examples with their own labels, for unlabelled beside labelled ones, and for the
    # negatives of a triplet.
    if (
        len(fewer) > 1
        or (len(more) > 1 and fewer[0] in more and fewer[0].shape.rank != 0)
        or (is_alike and among > 2 and one_sided)
    ):
        return None
    if ours.origin is theirs.origin or lineage.same_source(ours.origin, theirs.origin):
        if lineage.same_functions(ours.own, theirs.own):
            return "info" if one_sided else None
        return "warning" if is_alike else "error"
    if any(s.kind == "Shuffle" for branch in (ours, theirs) for s in branch.origin.walk()):
        return None
    sizes = [_size(context, branch) for branch in (ours, theirs)]
    if min(sizes) >= 0 and sizes[0] != sizes[1]:
        return None
    if (files := _file_names(ours)) and (other_files := _file_names(theirs)):
        folders = " ".join(_differing_path_parts(files[0], other_files[0]))
        if _DOMAIN_NAMES.search(folders) or len(files) != len(other_files):
            return None
        # Record files are always numbered alike, so their names are no evidence.
        are_elements = not any(stage.kind in ("FlatMap", "Interleave") for stage in (*ours.path, *theirs.path))
        do_correspond = are_elements and _names_correspond(files, other_files)
        if _TARGET_NAMES.search(folders):
            return "error" if do_correspond else "warning"
        if are_elements:
            return "warning" if do_correspond else None
    if _is_noise(ours, theirs) or _is_noise(theirs, ours):
        return None
    if not is_alike:
        has_label = any(parts[0].shape.rank in (0, 1) for parts in (_unbatched(ours), _unbatched(theirs)))
        return "error" if has_label and min(sizes) >= 0 else "warning"
    # Inputs of equal shape may be two unpaired domains, but two text files are usually parallel.
    is_text = all(any(stage.label == "TextLineDataset" for stage in branch.path) for branch in (ours, theirs))
    is_image = (_unbatched(ours)[0].shape.rank or 0) > 1
    return "warning" if is_text or (one_sided and min(sizes) >= 0 and not is_image) else None


def _size(context: LintContext, branch: Branch) -> int:
    """The branch's element count before any take, batch or repeat; negative if unknown."""
    regroups = (place for place, stage in enumerate(branch.path) if stage.kind in ("Take", "Batch", "Repeat"))
    return context.flow.cardinality(branch.path[next(regroups, 0) - 1])


def _unbatched(branch: Branch) -> list[tf.TensorSpec]:
    if not any(stage.kind == "Batch" for stage in branch.path):
        return branch.parts
    return [tf.TensorSpec(part.shape[1:], part.dtype) if part.shape.rank else part for part in branch.parts]


def _file_names(branch: Branch) -> list[PurePosixPath]:
    tensors = branch.origin.settings.get("tensors", ())
    if branch.origin.kind != "Slices" or not tensors or tensors[0].dtype != tf.string or tensors[0].shape.rank != 1:
        return []
    if not all(re.search(rb"\.\w{2,9}$", name) for name in tensors[0][:8].numpy()):
        return []
    return [PurePosixPath(name.decode(errors="replace").lower()) for name in sorted(tensors[0].numpy())]


def _differing_path_parts(ours: PurePosixPath, theirs: PurePosixPath) -> set[str]:
    return set(ours.parts) ^ set(theirs.parts)


def _names_correspond(ours: list[PurePosixPath], theirs: list[PurePosixPath]) -> bool:
    """Whether the names match in pairs, as `img_07.jpg` and `07.png` do."""
    return all(
        a.stem in b.stem or b.stem in a.stem or re.findall(r"\d+", a.stem) == re.findall(r"\d+", b.stem) != []
        for a, b in zip(ours, theirs, strict=True)
    )


def _is_noise(branch: Branch, other: Branch) -> bool:
    """Whether the branch looks like a GAN's latent vectors, drawn in advance and zipped with its images."""
    tensors = branch.origin.settings.get("tensors", ())
    if len(tensors) != 1 or not tensors[0].dtype.is_floating or tensors[0].shape.rank != 2 or tensors[0].shape[1] < 8:
        return False
    sample = np.asarray(tensors[0][:256], np.float64)
    is_centred = abs(sample.mean()) < 0.2 * sample.std()
    is_uniform = np.allclose((sample.mean(), sample.std()), (0.5, 12**-0.5), atol=0.05)
    return (_unbatched(other)[0].shape.rank or 0) > 1 and bool(is_centred or is_uniform)
