"""Hands a target to libFuzzer. `run` starts this, in the sanitized build: driver.py WORK TARGET ARGUMENTS..."""

import hashlib
import importlib
import os
import pkgutil
import random
import sys
import warnings
from pathlib import Path

import atheris

# For one input. They allow for the sanitizer, which slows the code some twenty times.
LIMITS = ["-timeout=10", "-rss_limit_mb=2048", "-malloc_limit_mb=512", "-max_len=65536"]
READERS = ("storage", "runs", "traces", "health", "bottlenecks", "report")
STRUCTURED_SHARE = 0.8


def load(name: str):
    with atheris.instrument_imports(include=["stepsight"]):
        # Also what the code would import only on first use.
        for reader in READERS:
            package = importlib.import_module(f"stepsight.{reader}")
            for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                importlib.import_module(module.name)
        return importlib.import_module(f"targets.{name}")


def mutator_of(target):
    def mutate(data: bytes, most: int, seed: int) -> bytes:
        chance = random.Random(seed)
        is_structured = hasattr(target, "mutate") and chance.random() < STRUCTURED_SHARE
        changed = target.mutate(data, chance) if is_structured else None
        return changed if changed is not None and len(changed) <= most else atheris.Mutate(data, most)

    return mutate


def main(work: Path, name: str, arguments: list[str]) -> None:
    # The program that names a report's lines could not start with Python's libraries preloaded.
    del os.environ["LD_PRELOAD"]
    target = load(name)
    if arguments[0].isdecimal():
        corpus, finds = work / "corpus", work / "finds"
        for folder in (corpus, finds):
            folder.mkdir(exist_ok=True)
        for seed in target.seeds():
            (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
        seconds, *flags = arguments
        arguments = [f"-max_total_time={seconds}", f"-artifact_prefix={finds}/", "-print_final_stats=1", *flags, corpus]
    # NumPy warns of an overflow or a NaN, and goes on to a wrong answer.
    warnings.simplefilter("error", RuntimeWarning)
    atheris.Setup([name, *LIMITS, *map(str, arguments)], target.check, custom_mutator=mutator_of(target))
    atheris.Fuzz()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
