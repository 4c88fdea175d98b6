"""Attaches to a process that is already running, until it exits. Run it as root."""

import subprocess
import sys

import jtrace

SERVER = """
import sys, jtrace
print("ready", flush=True)
for request in sys.stdin:
    with jtrace.phase(request.strip()):
        sum(range(2_000_000))
"""

pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
with subprocess.Popen([sys.executable, "-c", SERVER], text=True, **pipes) as server:
    server.stdout.readline()
    with jtrace.Profiler(["perf", "procfs"]).attach(pid=server.pid) as session:
        server.communicate("search\nindex\nsearch\n")
        for phase in session.phases:
            print(f"{phase.name}: {phase.metrics['task-clock']}")

for row in session.report.rows("phases"):
    print(row["name"], row["count"], row["cpu_s"])
