"""Rewords Pydantic's errors for someone filling in a form, who does not know the API's keys or units."""

from collections.abc import Iterable, Mapping
from typing import Any

MAX_SENTENCES = 5
FIELD_LABELS = {
    "at": "auto-stop time",
    "after_seconds": "running time",
    "idle_seconds": "idle time",
    "expires_in_seconds": "lifetime",
    "vcpus": "number of vCPUs",
    "memory_gib": "memory",
    "uri": "location",
    "mounts": "list of mounts",
}
MESSAGES = {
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


def explain_for_form(errors: Iterable[Mapping[str, Any]]) -> str:
    """The values are omitted, because they may be secrets."""
    return " ".join(dict.fromkeys(map(_sentence, list(errors)[:MAX_SENTENCES])))


def _sentence(error: Mapping[str, Any]) -> str:
    location = list(error["loc"])
    key = next(part for part in reversed(location) if isinstance(part, str))[:80]
    whose = f" of mount {location[2] + 1}" if len(location) > 3 and location[1] == "mounts" else ""
    return f"The {FIELD_LABELS.get(key, key.replace('_', ' '))}{whose} {_rule(key, error)}."


def _rule(key: str, error: Mapping[str, Any]) -> str:
    context = error.get("ctx", {})
    if error["type"] != "extra_forbidden" and error.get("input") == "":
        return MESSAGES["missing"]
    for bound, words in BOUNDS.items():
        if bound in context:
            return f"must be {words} {_amount(key, context[bound])}"
    return MESSAGES.get(error["type"], "is not valid").format_map(context)


def _amount(key: str, number: float) -> str:
    if key.endswith("_seconds"):
        return "a second" if number == 1 else f"{number // 86400:,} days"
    return f"{number:,.15g}{' GiB' * key.endswith('_gib')}"
