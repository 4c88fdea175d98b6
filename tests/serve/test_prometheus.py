"""Debian's Prometheus scrapes three servers, with the rules and the dashboard of deploy/."""

import json
import os
import re
import subprocess
import time
from contextlib import ExitStack

import pytest

from jtrace.kernel.topology import cpu_identity
from jtrace.model.estimate import choose_power_model

from support.gpus import FULL_W, Driver, gpu_program
from support.machine import NOBODY, ROOT, usage_s
from support.prometheus import DEPLOY, hastened, promtool, scraping, unit_setting
from support.rapl import Zone, following_load
from support.running import release, script, started, wait_until
from support.serving import fetch, free_port, serving, starting_server

pytestmark = [pytest.mark.usefixtures("kernel"), pytest.mark.alone]

PACKAGE_IDLE_W, BUSY_CPU_W, GPU_WORK_S = 3, 10, 1.5


def as_the_unit_runs_it():
    names = ",".join(f"+{name[4:].lower()}" for name in unit_setting("AmbientCapabilities"))
    sets = (f"--{kind}=-all,{names}" for kind in ("inh-caps", "ambient-caps", "bounding-set"))
    return ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--nnp", *sets]


def dashboard_queries():
    variables = {"$instance": ".*", "$__rate_interval": "5s", "$__range": "30s"}
    for panel in json.loads((DEPLOY / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            query = target["expr"]
            for name, value in variables.items():
                query = query.replace(name, value)
            yield panel["title"], hastened(query)


def assert_dashboard_has_data(prometheus):
    for title, query in dashboard_queries():
        # A subquery has nothing until the clock has passed one of its steps.
        deadline = time.monotonic() + 15
        while not (rows := prometheus.query(query)):
            assert time.monotonic() < deadline, title
            time.sleep(0.2)
        if "jtrace_power_watts" in query:
            assert all("basis" in row["metric"] for row in rows), title


def wait_for_fresh_windows(prometheus):
    def sampled_s():
        return prometheus.by("instance", "jtrace_sampled_seconds_total")

    before_s = sampled_s()
    wait_until(lambda: all(now_s > before_s[node] + 1.5 for node, now_s in sampled_s().items()))


def test_promql_finds_a_known_workload_on_three_nodes(
    actor, plain_actor, new_cgroup, build, tmp_path, monkeypatch
):
    ports = {node: free_port() for node in ("rapl", "estimate", "gpu")}
    plain_environment = dict(os.environ)
    Driver(build("nvml", "-shared", "-fPIC"), tmp_path / "driver", monkeypatch)
    zone = Zone(tmp_path / "sys", "intel-rapl:0", "package-0")
    with_rapl = ["--sysfs", tmp_path / "sys", "--idle-watts", PACKAGE_IDLE_W, "-e", ""]
    nodes = {
        "rapl": (with_rapl, {"env": plain_environment, "wrapper": as_the_unit_runs_it()}),
        "estimate": (["--sysfs", tmp_path, "-e", "page-faults"], {"env": plain_environment}),
        "gpu": (with_rapl, {}),
    }
    cgroup, gpu_cgroup = new_cgroup() / "web.service", new_cgroup()
    cgroup.mkdir()
    with ExitStack() as stack:
        prometheus = stack.enter_context(scraping(ports, tmp_path))
        stack.enter_context(following_load(zone, PACKAGE_IDLE_W, BUSY_CPU_W))
        servers = {
            node: stack.enter_context(
                starting_server(*options, "--listen", f"127.0.0.1:{ports[node]}", **more)
            )
            for node, (options, more) in nodes.items()
        }
        for server in servers.values():
            server.wait_until_live()
        text = "enter {cgroup}/cgroup.procs await phase load burn 0.5 phase compute burn 1.5"
        command = servers["rapl"].beside(*script(actor, text, cgroup=cgroup))
        workload = stack.enter_context(started(*command))
        stack.enter_context(started(plain_actor, "burn", "60"))
        code = f"""
            print(0, file=open("{gpu_cgroup}/cgroup.procs", "w"))
            work({GPU_WORK_S})
        """
        wait_until(prometheus.is_ready)
        wait_until(lambda: len(prometheus.query("jtrace_info")) == 3)
        release(workload)
        subprocess.run(servers["gpu"].beside(*gpu_program(code)), check=True)
        assert workload.wait() == 0
        wait_until(lambda: prometheus.query("workload:jtrace_gpu_power_watts:mean1m"))
        assert_dashboard_has_data(prometheus)

        wait_for_fresh_windows(prometheus)
        cpu_s, model = usage_s(cgroup), choose_power_model(cpu_identity())
        cpu = 'sum by (instance) (jtrace_cpu_seconds_total{workload="web.service"})'
        assert prometheus.by("instance", cpu) == pytest.approx(
            dict.fromkeys(ports, cpu_s), rel=0.03
        )
        energy = 'sum by (instance) (jtrace_energy_joules_total{workload="web.service",basis="%s"})'
        assert prometheus.by("instance", energy % "measured") == pytest.approx(
            {"rapl": BUSY_CPU_W * cpu_s, "gpu": BUSY_CPU_W * cpu_s}, rel=0.03
        )
        assert prometheus.by("instance", energy % "estimated") == pytest.approx(
            {"estimate": (model.full_w - model.idle_w) * cpu_s}, rel=0.03
        )
        phases = 'jtrace_phase_cpu_seconds_total{instance="rapl",workload="web.service"}'
        assert prometheus.by("phase", phases) == pytest.approx(
            {"load": 0.5, "compute": 1.5}, rel=0.03
        )
        assert prometheus.by("cgroup", "jtrace_gpu_energy_joules_total") == pytest.approx(
            {f"/{gpu_cgroup.name}": FULL_W * GPU_WORK_S}, rel=0.15
        )
        assert prometheus.by("instance", "jtrace_perf_events_total").keys() >= {"estimate"}
        groups = prometheus.get("rules")["groups"]
        assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}
        for port in ports.values():
            promtool("check", "metrics", input=fetch(port, "/metrics")[1])


@pytest.mark.slow
def test_the_manuals_first_query_counts_a_job_that_lived_between_two_scrapes(
    plain_actor, new_cgroup, tmp_path
):
    first_query = re.search(r"```promql\n(.*?)```", (ROOT / "docs/fleets.md").read_text(), re.S)[1]
    cgroup = new_cgroup()
    with serving("--sysfs", tmp_path) as server:
        text = "enter {cgroup}/cgroup.procs sleep 0.001 burn 0.3"
        subprocess.run(script(plain_actor, text, cgroup=cgroup), check=True)
        path = f"/{cgroup.name}"
        server.scrape_when(lambda series: (series.sum("cpu_seconds_total", cgroup=path) or 0) > 0.3)
        with scraping({"node": server.port}, tmp_path) as prometheus:
            wait_until(prometheus.is_ready)
            wait_until(lambda: prometheus.query("rate(jtrace_sampled_seconds_total[1m]) > 0"))
            joules = server.scrape().sum("energy_joules_total", cgroup=path)
            (workload,) = prometheus.by("workload", f'jtrace_cpu_seconds_total{{cgroup="{path}"}}')
            own = first_query.replace("_total", f'_total{{cgroup="{path}"}}')
            assert prometheus.by("workload", own) == pytest.approx({workload: joules / 300})
            assert prometheus.query(first_query)
