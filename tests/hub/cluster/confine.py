"""`python confine.py ID CGROUP... -- COMMAND` runs a command as the root of a user namespace, and ID of the host.

A kubelet sets machine-wide sysctls if it can. In here it cannot.
"""

import ctypes
import os
import sys
from pathlib import Path

CLONE_NEWUSER = 0x10000000

split = sys.argv.index("--")
(host_id, *cgroups), command = sys.argv[1:split], sys.argv[split + 1 :]
(unshared, tell_unshared), (mapped, tell_mapped) = os.pipe(), os.pipe()
confined = os.getpid()

if os.fork() == 0:
    # Only a process that stays outside may write the maps.
    os.close(tell_unshared)
    if os.read(unshared, 1):
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{confined}/{name}").write_text(f"0 {host_id} 65536")
        os.write(tell_mapped, b".")
    os._exit(0)

os.close(tell_mapped)
for cgroup in cgroups:
    Path(cgroup, "cgroup.procs").write_text(str(confined))
if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWUSER):
    sys.exit(f"No user namespace: {os.strerror(ctypes.get_errno())}")
os.write(tell_unshared, b".")
if not os.read(mapped, 1):
    sys.exit("The user namespace got no ids.")
os.wait()
os.setgroups([])
os.setresgid(0, 0, 0)
os.setresuid(0, 0, 0)
os.execvp(command[0], command)
