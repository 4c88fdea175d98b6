import ctypes
import re
import subprocess

from jtrace.ebpf import stack_records

from support.machine import ROOT


def test_python_and_c_agree_on_the_sampler_s_layouts():
    facts = {name: value for name, value in vars(stack_records).items() if name.isupper()}
    for name, kind in vars(stack_records).items():
        if hasattr(kind, "_fields_"):
            struct = "struct " + re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
            facts[f"sizeof({struct})"] = ctypes.sizeof(kind)
            for field, _ in kind._fields_:
                facts[f"__builtin_offsetof({struct}, {field})"] = getattr(kind, field).offset
    assert len(facts) > 20
    checks = "\n".join(f'_Static_assert({c} == {python}, "{c}");' for c, python in facts.items())
    command = ["gcc", "-fsyntax-only", "-include", ROOT / "ebpf/stack_records.h", "-xc", "-"]
    result = subprocess.run(command, input=checks, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
