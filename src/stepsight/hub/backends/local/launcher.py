"""A script that applies the limits, arranges to die with the hub, and then execs the command.

    python -I -S launcher.py '{"parent": PID, "cgroups": [...], "heap": BYTES, "cpus": [...]}' COMMAND...

A threaded program cannot safely do this between fork and exec, and doing it after the exec would be too late.
"""

import ctypes
import json
import os
import resource
import signal
import sys

PR_SET_PDEATHSIG = 1


def main() -> None:
    limits = json.loads(sys.argv[1])
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() != limits["parent"]:
        sys.exit("The hub has ended.")
    for folder in limits["cgroups"]:
        with open(f"{folder}/cgroup.procs", "w") as members:  # noqa: PTH123 (pathlib is slow to import)
            members.write(str(os.getpid()))
    if limits["heap"]:
        # Unlike RLIMIT_AS, it lets large files be mapped.
        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        heap = limits["heap"] if ceiling == resource.RLIM_INFINITY else min(limits["heap"], ceiling)
        resource.setrlimit(resource.RLIMIT_DATA, (heap, heap))
    if limits["cpus"]:
        os.sched_setaffinity(0, limits["cpus"])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.execv(sys.argv[2], sys.argv[2:])


if __name__ == "__main__":
    main()
