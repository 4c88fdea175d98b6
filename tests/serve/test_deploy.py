"""The files in deploy/, as far as they can be checked without a cluster."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from jtrace.cli.main import build_parser
from jtrace.model.totals import metrics

from support.machine import ROOT
from support.prometheus import DEPLOY, RULE_FILES, promtool, unit_setting
from support.running import JTRACE

MAX_EXPOSURE = 30  # of 100


def test_the_rules_are_clean_and_do_what_they_say():
    promtool("check", "rules", "--lint-fatal", *RULE_FILES)
    promtool("test", "rules", Path(__file__).with_name("rules_test.yaml"))


def test_the_files_name_only_metrics_that_exist_and_the_docs_name_all():
    own = [each for each in vars(metrics).values() if isinstance(each, metrics.Metric)]
    names = {metric.name for metric in (*own, *metrics.OF_CGROUPS, *metrics.OF_PHASES)}
    starts = {name.replace("_total", "_created") for name in names} - names
    for path in (*RULE_FILES, DEPLOY / "dashboard.json"):
        assert set(re.findall(r"(?<![:\w])jtrace_\w+", path.read_text())) <= names | starts, path
    in_docs = set(re.findall(r"(?<![:\w])jtrace_\w+", (ROOT / "docs/fleets.md").read_text()))
    assert in_docs - starts == names


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_finds_the_unit_sound_and_confined(tmp_path):
    unit = tmp_path / "jtrace.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace(unit_setting("ExecStart")[0], JTRACE))
    for check in (
        ["verify", "--recursive-errors=no"],
        ["security", "--offline=true", f"--threshold={MAX_EXPOSURE}"],
    ):
        result = subprocess.run(["systemd-analyze", *check, unit], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        assert unit.name not in result.stderr


def test_the_daemonset_gives_options_that_fit_its_ports_and_mounts():
    _, daemonset, _ = yaml.safe_load_all((DEPLOY / "daemonset.yaml").read_text())
    pod = daemonset["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    arguments = build_parser("serve").parse_args(container["args"])
    assert arguments.listen[1] == container["ports"][0]["containerPort"]
    variables = {each["name"]: each.get("value") for each in container["env"]}
    assert variables["NVIDIA_VISIBLE_DEVICES"] == "all"
    sources = {volume["name"]: volume["hostPath"]["path"] for volume in pod["volumes"]}
    mounts = {sources[mount["name"]]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert mounts["/sys"] == arguments.sysfs
    assert mounts["/var/log/pods"] == f"{arguments.host_root}/var/log/pods"
