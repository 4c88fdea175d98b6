"""Which executables a suite takes: those that it finds, and those that are named."""

import os
import shutil
import subprocess

import pytest

from jtrace.errors import UsageError
from jtrace.workflows.suite.discovery import discover
from jtrace.workflows.suite.plan import Executable, build_of, executables_of
from jtrace.workflows.suite.plan_file import read_executables

from support.machine import ROOT
from support.suites import script_build


def test_discovery_takes_programs_and_nothing_of_the_build_system(tmp_path, build, library):
    tools = [
        "CMakeFiles/3.25.1/CompilerIdC/a.out",
        "_deps/zlib-src/release.sh",
        "meson-private/sanitycheckc.exe",
        "release/.fingerprint/x",
        "release/build/app-1f/build-script-build",
        "release/deps/app-1f",
        ".git/hooks/pre-commit",
        ".libs/app",
        "config.status",
        "libtool",
        "missing",
    ]
    own = ["a b", "build/app", "my-src/app", "release/app"]
    script_build(tmp_path, dict.fromkeys([*tools, *own], ""))
    programs = {"pie": build("calls"), "static": build("calls", "-static-pie")}
    others = {"libx.so.1.2": library, "plugin.node": library, "unit.o": build("library", "-c")}
    for name, source in (programs | others).items():
        shutil.copy(source, tmp_path / name)
        (tmp_path / name).chmod(0o755)
    subprocess.run(["objcopy", "--only-keep-debug", "pie", "pie.debug"], cwd=tmp_path, check=True)
    (tmp_path / "notes.txt").touch(0o755)
    (tmp_path / "no_bit").write_text("#!/bin/sh\n")
    (tmp_path / "link").symlink_to("pie")
    (tmp_path / "loop").symlink_to(".")
    os.mkfifo(tmp_path / "pipe", 0o755)
    assert [each.path for each in discover(build_of(tmp_path))] == sorted([*own, *programs])


def test_a_build_with_no_executable_is_refused(tmp_path):
    with pytest.raises(UsageError, match="has no executable; build it"):
        discover(build_of(tmp_path))


def test_a_path_counts_from_the_build_or_leads_into_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builds = [build_of(script_build(tmp_path / name, {"bin/app": ""})) for name in ("a", "b")]
    for path in ("bin/app", "./bin//app", "b/bin/app", tmp_path / "a/bin/app"):
        assert executables_of([path], builds) == [Executable("bin/app", "bin/app")]
    assert executables_of(["/bin/sh"], builds)[0].path == "/bin/sh"


def test_the_example_file():
    assert read_executables(str(ROOT / "examples/sorting/suite.toml"), []) == [
        Executable("test_sorting", "test_sorting"),
        Executable("sort a million", "sort_numbers", ("1000000",), None, 30),
    ]


def test_a_file_as_windows_saves_it(tmp_path):
    (tmp_path / "data").mkdir()
    text = "[[executable]]\npath = 'größe'\nargs = '-n \"a b\"'\ncwd = 'data'\n"
    text += "[[executable]]\npath = 'app'\nargs = ['', 5]\n"
    (tmp_path / "s.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_executables(str(tmp_path / "s.toml"), []) == [
        Executable("größe", "größe", ("-n", "a b"), str(tmp_path / "data")),
        Executable("app", "app", ("", "5")),
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "has no list of executables"),
        ("[executable]\npath = 'a'", "has no list of executables"),
        ("[[executables]]\npath = 'a'", "unknown key .executables"),
        ("[[executable]]\npath = a", "not valid TOML.*line 2"),
        ("[[executable]]\nname = 'a'", "executable 1 in .* has no path"),
        ("executable = [{path = 'a', arg = []}]", "did you mean 'args'"),
        ("executable = [{path = 'a', args = [1.10]}]", "an item of the args"),
        ("executable = [{path = 'a', args = '\"'}]", "no closing quotation"),
        ("executable = [{path = 'a', cwd = 'absent'}]", "absent', is not a folder"),
        ("executable = [{path = 'a', timeout_s = '5'}]", "without quotes"),
        ("executable = [{path = 'a', timeout_s = nan}]", "number of seconds"),
        ('executable = ["a\\u0000"]', "the path of executable 1"),
        ("executable = ['a', './a']", "2 executables are named 'a'"),
        ("# größe".encode("latin-1"), "save it as UTF-8"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, words):
    (tmp_path / "s.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(UsageError, match=words):
        read_executables(str(tmp_path / "s.toml"), [])
