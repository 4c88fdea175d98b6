import ctypes
import enum
import re
import subprocess

from jtrace.ebpf import records
from jtrace.kernel import event_names
from jtrace.markers import suspension

from support.machine import ROOT


def expectations():
    for name, value in vars(records).items():
        if isinstance(value, int):
            yield name, value
        elif getattr(value, "__module__", None) != records.__name__:
            continue
        elif issubclass(value, enum.IntEnum):
            yield from ((member.name, member.value) for member in value)
        else:
            struct = "struct " + re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
            yield f"sizeof({struct})", ctypes.sizeof(value)
            for field, _ in value._fields_:
                yield f"__builtin_offsetof({struct}, {field})", getattr(value, field).offset


def test_python_and_c_agree_on_every_layout_and_constant():
    checks = [
        f'_Static_assert((u64)({c}) == (u64){python}ULL, "{c}");' for c, python in expectations()
    ]
    assert len(checks) > 100
    command = ["gcc", "-fsyntax-only", "-include", ROOT / "ebpf/records.h", "-xc", "-"]
    result = subprocess.run(command, input="\n".join(checks), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_layers_that_may_not_import_the_records_agree_with_them():
    assert event_names.MAX_EVENTS == records.MAX_COUNTERS
    assert all(getattr(suspension, f"_{each.name}") == each for each in records.Notice)
