"""Made-up windows, for the parts of jtrace that need no kernel."""

from jtrace.model.accounts import Account, Accounts, Process, Usage
from jtrace.model.attribute import State, attribute
from jtrace.model.estimate import PowerModel
from jtrace.model.rollup import Rollup
from jtrace.model.settings import Domain, Host, Setup
from jtrace.model.step import Step
from jtrace.model.window import Background, EnergyReading, Window

SECOND = 1_000_000_000
PACKAGE = Domain("package-0", 0, True)
HOST = Host("box", "6.1", "x86_64", "Some CPU", 4, 1, None)


def setup(*domains, **changes):
    base = Setup(
        HOST, "bpf", "(start)", "auto", PowerModel("line", 1.0, 5.0), domains, {0: 4, 1: 4}
    )
    return base._replace(**changes)


def account(pid=1, cpu_s=0.0, *, name="app", phase="(start)", cgroup="/", exited=False, **rest):
    usage = Usage(round(cpu_s * SECOND), counters=rest.pop("counters", ()))
    return Account(Process(pid, pid, name, exited), cgroup, phase, usage, **rest)


def window(start_s, end_s, *accounts, joules=None, others_s=0.0, **rest):
    if joules is not None:
        rest["readings"] = (EnergyReading(PACKAGE.name, round(joules * 1e6)),)
    rest.setdefault("background", (Background(Usage(round(others_s * SECOND))),))
    return Window(round(start_s * SECOND), round(end_s * SECOND), Accounts.of(accounts), **rest)


def steps(trace_setup, windows):
    state = State()
    for each in windows:
        attribution, state = attribute(trace_setup, state, each)
        yield Step(each, attribution)


def report_of(trace_setup, *windows):
    rollup = Rollup(trace_setup)
    for step in steps(trace_setup, windows):
        rollup.add(step)
    return rollup.report()
