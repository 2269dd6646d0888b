"""Changes to nested lists and dicts, so that an input stays well-formed and reaches the code behind the parser."""

import copy
import json

from diagnosing import NOTES_MARK

# Around the ends of the integer types, and of 30 days in picoseconds and microseconds.
EDGES = [0, 1, -1, 2, 255, 256, 2**31, 2**32, 2**53, 2**62, 2**63 - 1, -(2**63), 2**64 - 1, 2592 * 10**15, 2592 * 10**9]
ODD_TEXTS = ["", "#", "::", "[", "]", "[0]", "[²]", "(", ",", "$", "\x1b", "é", "9" * 5000, " " * 3000]
ODD_VALUES = [None, True, [], {}, "", "NaN", "inf", 1e308, -1e308, 1e-320, 0.5, 10**400, "\ud800"]


def _places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from _places(tree[key])


def change(tree, chance, words, *, typed):
    """Mutates the tree in place. `words` are strings that the reader knows. If `typed`, values keep their types."""
    places = list(_places(tree))
    for holder, key in chance.sample(places, min(len(places), chance.choice([1, 1, 2, 4, 16]))):
        if key not in (holder if isinstance(holder, dict) else range(len(holder))):
            continue
        value, roll = holder[key], chance.random()
        if roll < 0.15:
            del holder[key]
        elif roll < 0.3 and isinstance(holder, list):
            holder[key:key] = [copy.deepcopy(value) for _ in range(chance.choice([1, 1, 3]))]
        elif roll < 0.5 and isinstance(holder, dict):
            holder[key] = copy.deepcopy(
                chance.choice([other[key] for other, at in places if at == key and at in other])
            )
        elif roll < 0.55 and not typed:
            holder[key] = copy.deepcopy(chance.choice(ODD_VALUES))
        elif isinstance(value, str):
            word = chance.choice(words if chance.random() < 0.8 else ODD_TEXTS)
            holder[key] = chance.choice([word, word, value + word, f"{value}::{word}", value[: len(value) // 2]])
        elif isinstance(value, int | float) and abs(value) < 2**65:
            near = [value + 1, value - 1, value * 2, value * 10, value // 2, value // 1000, -value]
            holder[key] = chance.choice(EDGES if chance.random() < 0.3 else [*near, chance.randrange(40)])


def changed_json(text, chance, words):
    try:
        tree = [json.loads(text)]
        change(tree, chance, words, typed=False)
        return json.dumps(tree[0]).encode() if tree else None
    except (ValueError, RecursionError):
        return None


def changed_capture(data, chance, words, changed_trace):
    """Changes the trace, or now and then its notes."""
    trace, mark, notes = data.partition(NOTES_MARK)
    if notes and chance.random() < 0.2:
        notes = changed_json(notes, chance, words)
    else:
        trace = changed_trace(trace, chance, words)
    return None if trace is None or notes is None else trace + mark + notes
