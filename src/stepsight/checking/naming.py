"""Reads from the user's own names whether something is meant for validation or for training."""

import linecache
import re
import sys
from collections.abc import Set
from typing import Literal

from stepsight.capture.monitor.sampling.source_files import source_file
from stepsight.checking.user_code import user_frame
from stepsight.health import names

Split = Literal["train", "validation"]
Stack = list[tuple[str, str, int]]
"""The file, function and line of each of the user's frames, innermost first."""
_VALIDATION = names.VALIDATION | names.word_set("va te evaluate held heldout valset testset valloader testloader")
_TRAINING = names.word_set("train training trn tr trainset trainloader")
# A line far up the stack may name the data of the whole run, as `run(data, HELD_OUT)` does, so fewer words count there.
_SURELY_VALIDATION = names.VALIDATION | names.word_set("vali heldout")


def split_named_in(text: str, training: Set[str] = _TRAINING, validation: Set[str] = _VALIDATION) -> Split | None:
    """`train_eval_loader` is the training data. A call such as `train(...)` says nothing about its arguments."""
    # In `val = model(x)`, it is short for "value".
    words = set(names.words_of(re.sub(r"\w+\(|\bval\s*=(?!=)", "(", text.partition("#")[0])))
    return "train" if words & training else "validation" if words & validation else None


def is_validating() -> bool:
    """Whether the nearest running line that names a split, as `for x, y in val_ds` does, names a held-out one."""
    frame = user_frame(sys._getframe())
    while frame:
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        if split := split_named_in(line, names.TRAINING, _SURELY_VALIDATION):
            return split == "validation"
        frame = user_frame(frame.f_back)
    return False


def split_of_caller(stack: Stack) -> Split | None:
    """Goes by the lines, as in `evaluate(model, train_loader)`, and failing that by the functions' names."""
    splits = [split_named_in(source_file(file).text_of(line)) for file, _, line in stack[:2]]
    # Any other function may be the one that runs the whole loop, and its caller's line then names both.
    if stack and not splits[0] and (split_named_in(stack[0][1]) == "validation" or stack[0][1] == "estimate_loss"):
        return splits[-1] or "validation"
    return splits[0] if stack else None


def lines_name_a_split(stack: Stack) -> bool:
    """As `evaluate(model, val_loader)` does, and `evaluate(model, memory_loader)` does not."""
    return any(split_named_in(source_file(file).text_of(line)) for file, _, line in stack[:2])


def line_names_validation(stack: Stack) -> bool:
    """Whether it names training data too or not."""
    return any(split_named_in(source_file(file).text_of(line), frozenset()) for file, _, line in stack[:1])


def split_assigned_at(file: str, line: int, function: str) -> Split | None:
    """Goes by the variable that the line assigns to, or by the function that returns its value."""
    source = source_file(file)
    statements = source.enclosing(line)
    text = source.text_of(statements[-1].lineno if statements else line)
    target = re.match(r"""([\w.\[\]"']+)\s*(:[^=]+)?=[^=]""", text)
    return split_named_in(target[1] if target else function if text.startswith("return") else "")
