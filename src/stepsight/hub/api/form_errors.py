"""Pydantic's errors as sentences for someone at a form, who knows neither the API's keys nor its units."""

from collections.abc import Iterable, Mapping
from typing import Any

MOST_SENTENCES = 5
NOUNS = {
    "at": "auto-stop time",
    "after_seconds": "running time",
    "idle_seconds": "idle time",
    "expires_in_seconds": "lifetime",
    "vcpus": "number of vCPUs",
    "memory_gib": "memory",
    "uri": "location",
    "mounts": "list of mounts",
}
RULES = {
    "missing": "is missing",
    "extra_forbidden": "is not known to this hub",
    "string_too_short": "must have at least {min_length:,} characters",
    "string_too_long": "must have at most {max_length:,} characters",
    "too_short": "must have at least {min_length:,}",
    "too_long": "must have at most {max_length:,}",
    "literal_error": "must be {expected}",
    "value_error": "{error}",
    "string_unicode": "holds characters that are not text",
    **dict.fromkeys(("int_type", "int_parsing", "int_parsing_size", "int_from_float"), "must be a whole number"),
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), "must be a number"),
}
BOUNDS = {"ge": "at least", "le": "at most"}


def explain_to_person(errors: Iterable[Mapping[str, Any]]) -> str:
    """Values are left out: one may be a secret."""
    return " ".join(dict.fromkeys(map(_sentence, list(errors)[:MOST_SENTENCES])))


def _sentence(error: Mapping[str, Any]) -> str:
    place = list(error["loc"])
    key = next(part for part in reversed(place) if isinstance(part, str))[:80]
    whose = f" of mount {place[2] + 1}" if len(place) > 3 and place[1] == "mounts" else ""
    return f"The {NOUNS.get(key, key.replace('_', ' '))}{whose} {_rule(key, error)}."


def _rule(key: str, error: Mapping[str, Any]) -> str:
    context = error.get("ctx", {})
    if error["type"] != "extra_forbidden" and error.get("input") == "":
        return RULES["missing"]
    for bound, words in BOUNDS.items():
        if bound in context:
            return f"must be {words} {_amount(key, context[bound])}"
    return RULES.get(error["type"], "is not valid").format_map(context)


def _amount(key: str, number: float) -> str:
    if key.endswith("_seconds"):
        return "a second" if number == 1 else f"{number // 86400:,} days"
    return f"{number:,.15g}{' GiB' * key.endswith('_gib')}"
