"""What `serve` costs with 500 and 5,000 active pods, scraped every 15 s."""

import gzip
import hashlib
import http.client
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.harness import JTRACE, cpu_s, crowd, peak_mb
from jtrace.kernel.cgroups import mounted_hierarchies
from jtrace.model.totals.limits import Limits

_SCRAPE_INTERVAL_S = 15
_SCRAPES = 4
_SETTLING_S = 5
# As many as are counted by default on a machine with a PMU.
_EVENTS = "task-clock,cpu-clock,page-faults,context-switches"


class _Cost(NamedTuple):
    cpu_share: float
    peak_mb: float
    scrape_s: float
    series: int
    sent_kb: float


@contextmanager
def _pods(folder: Path, count: int) -> Iterator[Path]:
    """One active process each, laid out and named as the kubelet does. Gives the host's root."""
    root = Path(tempfile.mkdtemp(dir=folder))
    (logs := root / "var/log/containers").mkdir(parents=True)
    with ExitStack() as stack:
        top = Path(tempfile.mkdtemp(prefix="jtrace-", dir=mounted_hierarchies()[0].mount_point))
        stack.callback(top.rmdir)
        cgroups = []
        for number in range(count):
            uid = str(uuid.UUID(int=number)).replace("-", "_")
            container = hashlib.sha256(uid.encode()).hexdigest()
            (logs / f"service{number // 5}-{number % 5}_default_app-{container}.log").touch()
            pod = top / f"kubepods-burstable-pod{uid}.slice"
            cgroups.append(pod / f"cri-containerd-{container}.scope")
            for cgroup in (pod, cgroups[-1]):
                cgroup.mkdir()
                stack.callback(cgroup.rmdir)
        parent = psutil.Process(stack.enter_context(crowd(folder, count, count, is_light=True)))
        for cgroup, child in zip(cgroups, parent.children(), strict=True):
            (cgroup / "cgroup.procs").write_text(str(child.pid))
        yield root


def _scrape(address: str) -> tuple[float, bytes]:
    started_at = time.monotonic()
    with closing(http.client.HTTPConnection(address)) as connection:
        connection.request("GET", "/metrics", headers={"Accept-Encoding": "gzip"})
        body = connection.getresponse().read()
    return time.monotonic() - started_at, body


def _serve(pods: int, *options: str) -> _Cost:
    command = [JTRACE, "serve", "--listen", "127.0.0.1:0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline() if server.stderr else ""
            if not line.startswith("jtrace: tracing"):
                sys.exit(line)
            address, pid = line.split("/")[2], server.pid
            time.sleep(_SETTLING_S)
            before_s, started_at, times_s = cpu_s(pid), time.monotonic(), []
            for _ in range(_SCRAPES):
                time.sleep(_SCRAPE_INTERVAL_S)
                scrape_s, body = _scrape(address)
                times_s.append(scrape_s)
            cpu_share = (cpu_s(pid) - before_s) / (time.monotonic() - started_at)
            memory_mb = peak_mb(pid)
        finally:
            server.kill()
    series = [line for line in gzip.decompress(body).splitlines() if not line.startswith(b"#")]
    named = [s for s in series if s.startswith(b"jtrace_cpu_") and b"k8s:default/service" in s]
    if len(named) != pods:
        sys.exit(f"only {len(named):,} of {pods:,} pods have a named series")
    return _Cost(cpu_share, memory_mb, statistics.median(times_s), len(series), len(body) / 1000)


def main(folder: Path) -> None:
    costs: dict[str, list[_Cost]] = {"default settings": [], "four events": []}
    for count in (500, 5000):
        print(f"\nServing {count:,} active cgroups")
        cap = ["--max-cgroups", str(3 * count)] if count > Limits().cgroups else []
        with _pods(folder, count) as root:
            for name, events in zip(costs, ([], ["-e", _EVENTS]), strict=True):
                costs[name].append(cost := _serve(count, "--host-root", str(root), *cap, *events))
                print(
                    f"  {name:16}  {cost.cpu_share:6.2%} of a CPU, {cost.peak_mb:5.1f} MB, "
                    f"a scrape of {cost.series:,} series and {cost.sent_kb:,.0f} kB in "
                    f"{cost.scrape_s * 1000:.0f} ms"
                )
    for name, (few, many) in costs.items():
        cpu, memory, scrape = (more / less for less, more in zip(few[:3], many[:3], strict=True))
        print(f"  Tenfold, {name}: CPU {cpu:.1f}, memory {memory:.1f}, scrape {scrape:.1f} times")
