"""What the scripts in this folder share. Each plants a cause on a line marked `# cause`, and times it by itself.

With PLANTED=0 the cause is left out, and the training is the same.
"""

import collections
import contextlib
import hashlib
import json
import os
import time

PLANTED = int(os.environ.get("PLANTED", "1"))
SECONDS = collections.Counter()


@contextlib.contextmanager
def timed(phase):
    started = time.perf_counter()
    try:
        yield
    finally:
        SECONDS[phase] += time.perf_counter() - started


def timed_calls(owner, method, phase):
    setattr(owner, method, timed(phase)(getattr(owner, method)))


def report(steps, weights):
    digest = hashlib.sha256(b"".join(array.tobytes() for array in weights)).hexdigest()
    print(f"\n{json.dumps({'steps': int(steps), 'seconds': SECONDS, 'weights': digest})}\n", end="", flush=True)
