import re
import shutil
import subprocess
import sys

import pytest

from jtrace.markers import probes

from support.machine import ROOT
from support.running import by_path, trace, zone_figures

STRICT = ["-Wall", "-Wextra", "-Wshadow", "-pedantic", "-Werror"]
# Two files share an inline function, whose second copy the linker drops.
SHARED = """
#include <sys/sdt.h>
#include <jtrace.h>
#include <pthread.h>
#ifdef __cplusplus
inline __attribute__((noinline))
#else
static
#endif
void shared(void) { JTRACE_ZONE("shared"); JTRACE_ZONE_BYTES("sized", 5); }
"""
SOURCES = {
    "one": SHARED
    + 'void other(void); int main(void) { JTRACE_PHASE("p"); shared(); other(); return 0; }\n',
    "two": SHARED + 'void other(void) { JTRACE_ZONE_BEGIN("b"); shared(); JTRACE_ZONE_END(); }\n',
}


def compile_both(folder, compiler, *flags):
    for name, text in SOURCES.items():
        (folder / f"{name}.c").write_text(text)
    subprocess.run(
        [compiler, *STRICT, *flags, "one.c", "two.c", "-o", "app"], cwd=folder, check=True
    )
    return folder / "app"


def probe_names(path):
    notes = subprocess.check_output(["readelf", "-n", path], text=True)
    return set(re.findall(r"Provider: jtrace\s+Name: (\w+)", notes))


@pytest.mark.usefixtures("kernel")
@pytest.mark.parametrize(
    "command",
    [
        "gcc -std=c99 -O0",
        "gcc -O2 -flto -fPIC",
        "g++ -xc++ -std=c++11 -O2",
        "clang -std=c11 -O2",
        "clang++ -xc++ -std=c++20 -O0",
    ],
)
def test_each_compiler(tmp_path, include_flag, command):
    app = compile_both(tmp_path, *command.split(), include_flag)
    assert probe_names(app) == {"phase", "zone_begin", "zone_end"}
    report = trace(app)
    assert report["phases"][-1]["name"] == "p"
    assert zone_figures(report, "bytes") == {
        "shared": None,
        "shared/sized": 5,
        "b": None,
        "b/shared": None,
        "b/shared/sized": 5,
    }


@pytest.mark.parametrize("target", ["x86_64", "aarch64"])
def test_each_architecture(tmp_path, include_flag, target):
    source = b'#include <jtrace.h>\nvoid f(char *p) { JTRACE_PHASE(p); JTRACE_ZONE("z"); }\n'
    command = ["clang", f"--target={target}-linux-gnu", *STRICT, include_flag, "-c", "-xc", "-"]
    subprocess.run([*command, "-o", tmp_path / "f.o"], input=source, check=True)
    assert probe_names(tmp_path / "f.o") == {"phase", "zone_begin", "zone_end"}


def test_disabled_markers_leave_nothing(tmp_path, include_flag):
    app = compile_both(tmp_path, "gcc", include_flag, "-DJTRACE_DISABLE")
    assert b"jtrace_" not in app.read_bytes()
    assert not probe_names(app)


@pytest.mark.usefixtures("kernel")
def test_bpftrace_sees_and_reads_the_probes(tmp_path, zoned_actor, private_copy):
    listing = subprocess.check_output(["bpftrace", "-l", f"usdt:{probes.__file__}:*"], text=True)
    assert "jtrace:zone_begin" in listing
    actor = private_copy(zoned_actor)
    program = f"usdt:{actor}:jtrace:zone_begin {{ @[str(arg0)] = count(); }}"
    command = ["bpftrace", "-e", program, "-c", f"{actor} begin seen end zone seen [ ]"]
    assert "@[seen]: 2" in subprocess.check_output(command, text=True)


@pytest.mark.usefixtures("kernel")
class TestExamples:
    def check(self, report):
        assert [phase["name"] for phase in report["phases"]] == ["(start)", "generate", "sort"]
        assert zone_figures(report, "count") == {"fill": 1, "pass": 8, "pass/sort": 8}
        assert by_path(report)["pass/sort"]["bytes"] > 0
        assert "markers." in by_path(report)["pass"]["site"]

    def test_c(self, tmp_path, include_flag):
        source = ROOT / "examples/markers.c"
        subprocess.run(["gcc", "-O2", include_flag, source, "-o", tmp_path / "app"], check=True)
        self.check(trace(tmp_path / "app"))

    def test_rust(self, tmp_path):
        rustc = shutil.which("rustc")
        if not rustc or subprocess.run([rustc, "-V"], capture_output=True).returncode:
            pytest.skip("needs rustc")
        subprocess.run(
            [rustc, "-O", ROOT / "examples/markers.rs", "-o", tmp_path / "app"], check=True
        )
        self.check(trace(tmp_path / "app"))

    def test_python(self):
        self.check(trace(sys.executable, ROOT / "examples/markers.py"))
