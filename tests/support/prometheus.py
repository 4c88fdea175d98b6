"""A real Prometheus of the test's own, and the files in deploy/."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
import yaml

from .machine import ROOT
from .running import started
from .serving import fetch, free_port, without_detours

DEPLOY = ROOT / "deploy"
RULE_FILES = (DEPLOY / "recording-rules.yaml", DEPLOY / "alert-rules.yaml")


def _program(name):
    path = shutil.which(name, path=ROOT / ".venv/prometheus") or shutil.which(name)
    if not path:
        pytest.skip(f"needs {name}")
    return path


def promtool(*arguments, **options):
    command = [_program("promtool"), *arguments]
    result = subprocess.run(command, capture_output=True, check=False, **options)
    assert result.returncode == 0, (result.stdout + result.stderr).decode()


def hastened(text):
    """Rules and queries that look back two seconds in place of a minute."""
    return text.replace("offset 1m", "offset 2s").replace(":1m]", ":2s]")


class Prometheus:
    def __init__(self, port):
        self._port = port

    def get(self, path, **parameters):
        status, body = fetch(self._port, f"/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, body
        return json.loads(body)["data"]

    def query(self, expression):
        return self.get("query", query=expression)["result"]

    def by(self, label, expression):
        return {row["metric"][label]: float(row["value"][1]) for row in self.query(expression)}

    def is_ready(self):
        try:
            return fetch(self._port, "/-/ready")[0] == 200
        except ConnectionError:
            return False


@contextmanager
def scraping(ports_by_node, folder):
    rules = [folder / path.name for path in RULE_FILES]
    for source, copy in zip(RULE_FILES, rules, strict=True):
        copy.write_text(hastened(source.read_text()))
    targets = [
        {"targets": [f"127.0.0.1:{port}"], "labels": {"instance": node}}
        for node, port in ports_by_node.items()
    ]
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": list(map(str, rules)),
        "scrape_configs": [{"job_name": "jtrace", "static_configs": targets}],
    }
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    port = free_port()
    with started(
        _program("prometheus"),
        f"--config.file={folder}/prometheus.yaml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address=127.0.0.1:{port}",
        "--log.level=warn",
        env=without_detours(os.environ),
    ):
        yield Prometheus(port)


def unit_setting(name):
    lines = (DEPLOY / "jtrace.service").read_text().splitlines()
    return [
        word
        for line in lines
        if line.startswith(f"{name}=")
        for word in line.partition("=")[2].split()
    ]
