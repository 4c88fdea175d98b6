"""capable.py CAPABILITY,... COMMAND...: runs the command as nobody, with those capabilities."""

import ctypes
import os
import sys

NOBODY = 65534
NUMBERS = {"CAP_SYS_ADMIN": 21, "CAP_PERFMON": 38, "CAP_BPF": 39}
PR_SET_KEEPCAPS, PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE = 8, 47, 2
CAPABILITY_VERSION_3 = 0x20080522

_, names, *command = sys.argv
numbers = [NUMBERS[name] for name in names.split(",")]
high, low = divmod(sum(1 << number for number in numbers), 1 << 32)
header = (ctypes.c_uint * 2)(CAPABILITY_VERSION_3, 0)
sets = (ctypes.c_uint * 6)(low, low, low, high, high, high)

libc = ctypes.CDLL(None)
assert not libc.prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0)
os.setresuid(NOBODY, NOBODY, NOBODY)
assert not libc.capset(header, sets)
for number in numbers:
    assert not libc.prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, number, 0, 0)
os.execvp(command[0], command)
