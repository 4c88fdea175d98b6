"""Made-up runs of a program with many parts, and the files that hold them."""

import json

from jtrace.export.json_report import to_dict
from jtrace.export.runs_json import repeat_keys
from jtrace.model.accounts import Usage
from jtrace.model.compare.comparison import compare
from jtrace.model.compare.repeats import Run, repeats_of
from jtrace.model.window import Span, SpanGroup
from jtrace.workflows.stored_sides import stored_pair

from .windows import SECOND, account, report_of, setup, window

PHASES = ("load", "parse", "plan", "solve", "check", "save")
_PROCESSES = ("app", "worker", "gzip", "sh")


def busy_run(noise, start_s=0.0, scale=1.0, phase_scales=None):
    """6 phases, 18 zones, 4 processes and 2 cgroups, whose whole spreads by 5%."""
    cpu_factor = scale * noise.gauss(1, 0.049)
    wall_factor = cpu_factor * noise.gauss(1.1, 0.02)
    accounts, spans, groups, reached_ns = [], [], [], round(start_s * SECOND)
    for number, phase in enumerate(PHASES):
        length_s = (number + 1) / 21 * (phase_scales or {}).get(phase, 1)
        for pid, name in enumerate(_PROCESSES, 1):
            cpu_ns = round(SECOND * length_s / 4 * cpu_factor * noise.gauss(1, 0.045))
            faults, switches, cycles = (round(noise.gauss(n, n / 10)) for n in (900, 30, 10**9))
            zone = (phase, name) if pid < 3 else (phase,)
            each = account(pid, name=name, phase=phase, cgroup=f"/job/{pid % 2}", zone=zone)
            usage = Usage(cpu_ns, faults, switches, 0, 4096 * switches, (cycles, 1, 1))
            accounts.append(each._replace(usage=usage, peak_rss_bytes=4096 * faults))
            groups.append(SpanGroup(zone, 40, 1, cpu_ns, cpu_ns, cpu_ns))
        end_ns = reached_ns + round(SECOND * length_s * wall_factor)
        spans.append(Span(1, phase, reached_ns, end_ns))
        reached_ns = end_ns
    whole = window(start_s, 0, *accounts, spans=tuple(spans), zone_spans=tuple(groups))
    report = report_of(setup(counted_events=("cycles",)), whole._replace(end_ns=reached_ns))
    return report._replace(exit_code=0)


def plain_run(cpu_s, *accounts, start_s=0, wall_s=None, joules=None, trace_setup=None):
    end_s = start_s + (wall_s or cpu_s)
    whole = window(start_s, end_s, account(cpu_s=cpu_s), *accounts, joules=joules)
    return report_of(trace_setup or setup(), whole)._replace(exit_code=0)


def repeated(reports):
    return repeats_of([Run(report, 0) for report in reports], len(reports))


def write_runs(path, reports):
    """As `--repeat` does."""
    repeats = repeated(reports)
    path.write_text(json.dumps(to_dict(repeats.report) | repeat_keys(repeats.samples)))
    return path


def keyed(comparison):
    return {(row.key.scope, row.key.name, row.metric): row for row in comparison.rows}


def stored(a, b, as_rates=None, **changes):
    comparison = compare(stored_pair(str(a), str(b), changes, as_rates))
    return comparison, keyed(comparison)


def rows_of(document):
    return {(row["scope"], row["name"], row["metric"]): row for row in document["rows"]}


def has_words(texts, words):
    return any(words in text for text in texts)
