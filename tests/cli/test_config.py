import re
import sys

import pytest

from jtrace.cli.main import build_parser
from jtrace.cli.options import settings_from
from jtrace.workflows.config import KEYS, parse_config

from support.api import run_python
from support.machine import NOBODY, ROOT
from support.running import assert_one_line_error, by_name, has_note, jtrace, trace


def settings(*options, command=("attach", "--all")):
    return settings_from(build_parser().parse_args([*command, *map(str, options)]))


def test_flags_beat_definitions_which_beat_the_file_and_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("JTRACE_SYSFS", "/usr")
    file = tmp_path / "jtrace.toml"
    file.write_text('interval = "3s"\nenergy = "off"\nevents = ["cs"]\nsysfs = "/"\nzones = false')

    assert settings()[:5] == (None, 1, "auto", "/usr", None)
    assert settings("--config", file)[:5] == (("cs",), 3, "off", "/", False)
    definitions = ("-D", "interval=9", "-Dinterval=250ms", "-D", "events=faults,migrations")
    assert settings(*definitions, "--config", file)[:3] == (("faults", "migrations"), 0.25, "off")
    flags = ("--interval", "1", "--energy", "auto", "-e", "", "--sysfs", "/sys")
    assert settings(*flags, *definitions, "--config", file)[:4] == ((), 1, "auto", "/sys")


def test_a_file_is_read_only_when_it_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jtrace.toml").write_bytes(b'\xef\xbb\xbf# From Windows\r\nenergy = "off"\r\n')
    assert settings().energy == "auto"
    assert settings("--config", "jtrace.toml").energy == "off"


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("100ms", 0.1), ("1.5 s", 1.5), ("2500us", 0.0025), ("2min", 120), (".5", 0.5), (2, 2)],
)
def test_keys_may_be_dotted_or_nested_and_durations_have_units(value, seconds):
    expected = {"sources.procfs.poll_interval": pytest.approx(seconds)}
    assert parse_config({"sources.procfs.poll_interval": value}, "test") == expected
    assert parse_config({"sources": {"procfs": {"poll_interval": value}}}, "test") == expected


@pytest.mark.parametrize(
    ("definition", "words"),
    [
        ("enrgy=off", "did you mean 'energy'?"),
        ("sources.procfs.pol_interval=1", "did you mean 'sources.procfs.poll_interval'?"),
        ("poll_interval=1", "did you mean 'sources.procfs.poll_interval'?"),
        ("sources.cgroup.poll_interval=1", "did you mean 'sources.cgroups.poll_interval'?"),
        ("qqq=1", "the keys are archive, backend"),
        ("energy", "KEY=VALUE"),
        ("energy=on", "auto, measured or off"),
        ("interval=1ms", "from 10ms"),
        ("interval=nan", "from 10ms"),
        ("interval=1,5", "from 10ms"),
        ("zones=1", "true or false"),
        ("events=cycels", "did you mean 'cycles'?"),
        ("token_pattern=(", "not a regular expression"),
        ("sysfs=/no/such/folder", "not a folder"),
    ],
)
def test_a_bad_definition_exits_2(definition, words):
    assert_one_line_error(jtrace("run", "-D", definition, "--", "true"), 2, words)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"energy = off", "line 1"),
        (b"[sources.procfs]\npol_interval = 1", "did you mean 'sources.procfs.poll_interval'?"),
        (b"[energy]\nmode = 'off'", "auto, measured or off"),
        (b"interval = true", "from 10ms"),
        (b"interval = 0x" + b"f" * 9000, "from 10ms"),
        (b"events = [1]", "names of events"),
        (b"events = " + b"[" * 9000, "not valid TOML"),
        (b"a." * 3000 + b"a = 1", "unknown key"),
        ('energy = "off"'.encode("utf-16"), "save it as UTF-8"),
        (b"#" * 20_000, "larger than 16 KiB"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_exits_2(tmp_path, content, words):
    (tmp_path / "bad.toml").write_bytes(content)
    result = jtrace("run", "--config", tmp_path / "bad.toml", "--", "true")
    assert_one_line_error(result, 2, "bad.toml", words)


@pytest.mark.parametrize("path", ["/no/such/file", "/", "/dev/zero", ""])
def test_what_is_no_file_of_settings_exits_2(path):
    assert_one_line_error(jtrace("run", "--config", path, "--", "true"), 2, "TOML file")


def test_settings_reach_the_trace_and_an_idle_one_is_noted(kernel):
    options = ["-D", "energy=off", "-D", "events='minor-faults'"]
    report = trace("true", options=[*options, "-D", "sources.procfs.poll_interval=100ms"])
    assert report["energy"] is None
    assert report["total"]["counters"]["minor-faults"] > 0
    assert has_note(report, "sources.procfs.poll_interval has no effect")
    assert not has_note(report, "energy has no effect")
    assert "it is for `jtrace run`" in settings("-D", "hold=false").notes[0]


def test_the_keys_of_run_do_what_its_flags_do(kernel, monkeypatch):
    monkeypatch.setenv("SUDO_UID", str(NOBODY))
    command = ["--", "sh", "-c", 'echo "$(id -u) ${JTRACE_HOLD:+held}"']
    assert jtrace("run", *command).stdout == f"{NOBODY} held\n"
    assert jtrace("run", "-D", "use_root=true", "-D", "hold=False", *command).stdout == "0 \n"


@pytest.mark.parametrize(
    ("options", "phases"),
    [
        ("-D tokens=true", {"A"}),
        ("-D token_pattern=step-(.)", {"b"}),
        ("-D token_pattern=step-(.) -D tokens=false", set()),
        ("-D token_pattern=none -D tokens=false --token-pattern step-(.)", {"b"}),
    ],
)
def test_tokens_by_key(kernel, options, phases):
    report = trace("sh", "-c", "echo __A__ step-b; sleep .1", options=options.split())
    assert by_name(report["phases"]).keys() == {"(start)", *phases}


def test_a_plain_run_loads_nothing_for_settings_or_gauges(kernel):
    code = "import sys, jtrace.cli.main as m; m.main(['run', '--', 'true']); print(*sys.modules)"
    modules = set(run_python([sys.executable, "-c", code]).stdout.split())
    assert "jtrace.tracer" in modules
    assert not modules & {"psutil", "tomllib", "difflib", "jtrace.sensors.polling", "jtrace.api"}


def test_the_manual_lists_every_key():
    listed = re.findall(r"^\| `(\S+)` \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert set(listed) == {re.sub(r"\w+(?=\.ignore_on_failure)", "NAME", key) for key in KEYS}
