"""Made-up reports that have every part, for the tests of formats."""

from jtrace.model.gpu_slice import GpuSlice
from jtrace.model.gpus import Gpu, GpuReading
from jtrace.model.rollup import Rollup
from jtrace.model.settings import Domain, SplitOptions, SplitRules
from jtrace.model.window import EnergyReading, Gauge, Span, SpanGroup, ZoneOrigin

from .meters import watts
from .windows import HOST, PACKAGE, SECOND, account, setup, steps, window

DRAM = Domain("dram", 0, True)
GPU = Gpu("GPU-1", 0, "Some GPU", "nvml", "counter", 2**33)

# Each name, and the text that a reader must see.
AWKWARD_NAMES = {
    "<img src=x onerror=alert(1)>": None,
    "</script><script>alert(1)</script>": None,
    "<!--<script>&amp;</title></style>": None,
    "\"double\" 'single', comma": None,
    "a|b \\| `c` ``` **d** [e](f) $g$ @h #1": None,
    "`": None,
    "=1+1": None,
    "+1": None,
    "-1": None,
    "@SUM(A1)": None,
    " =1;=2": None,
    "漢字 🙂": None,
    "\x1b[31mred\x07": "\\x1b[31mred\\x07",
    "one\n```\r\n# two\t\0": "one\\n```\\r\\n# two\\t\\x00",
    "\u202eturned\u2028": "\\u202eturned\\u2028",
    "lone \ud800 \udcff": "lone \\ud800 \\udcff",
    b"not \xff UTF-8".decode(errors="backslashreplace"): "not \\xff UTF-8",
}
AWKWARD_NAMES = {name: shown or name for name, shown in AWKWARD_NAMES.items()}


def _second(number, name):
    """The phase `load` takes 4 s and one CPU; the next takes 6 s, and the GPU."""
    phase, begin_s, end_s = ("load", 0, 4) if number < 4 else (name("train"), 4, 10)
    common = {"phase": phase, "counters": (1000, 1, 1), "peak_rss_bytes": 2**20}
    zone = (name("step"), "forward") if number % 2 else (name("step"), "backward", "reduce")
    accounts = [account(7, 1, name=name("trainer"), marks=number == begin_s, zone=zone, **common)]
    if number >= 4:
        accounts.append(account(8, 0.5, name="loader", cgroup=name("/data"), **common))
    paths = [zone[: depth + 1] for depth in range(len(zone))]
    meter = watts((number, 200), (number + 1, 200))[0]
    gauges = {"celsius:cpu": 50, "cpu_hz_min": 1e9, "cpu_hz_mean": 2e9, "cpu_hz_max": 3e9}
    return window(
        number,
        number + 1,
        *accounts,
        background=(),
        readings=(
            EnergyReading(PACKAGE.name, (28 if number < 4 else 48) * 10**6),
            EnergyReading(DRAM.name, 2 * 10**6),
        ),
        spans=(Span(7, phase, begin_s * SECOND, end_s * SECOND),),
        zone_spans=tuple(SpanGroup(path, 40, 1, SECOND, SECOND, SECOND, 64) for path in paths),
        zone_origins=(ZoneOrigin(zone[:1], "/src/<b>|`.py:7", "nop"),),
        marker_costs_ns={"nop": 1000},
        meters=(meter._replace(meter=meter.meter._replace(name=name("wall"))),),
        conditions=tuple(Gauge(key, number * SECOND, value) for key, value in gauges.items()),
        gpu_readings=(GpuReading(GPU.uuid, number * SECOND, None, None, 50, 2**30, 61.0),),
        lost={"tokens": 1},
    )


def _with_gpu(step):
    each, worker = step.window, next(iter(step.window.accounts))
    work_uj = 0 if worker.phase == "load" else 100 * 10**6
    piece = GpuSlice(GPU.uuid, each.start_ns, each.end_ns, {worker.phase: SECOND}, False)
    piece = piece._replace(
        board_uj=50 * 10**6 + work_uj, idle_uj=50 * 10**6, charges=((worker, work_uj),)
    )
    return step._replace(attribution=step.attribution._replace(gpu_slices=(piece,)))


def full_trace(every_name=None, **changes):
    """Ten seconds with RAPL, a GPU and a meter. `every_name` goes wherever a name can."""

    def name(usual):
        return usual if every_name is None else every_name

    usual_setup = setup(
        PACKAGE,
        DRAM,
        host=HOST._replace(name=name("box"), cpu_model=name("Some CPU")),
        counted_events=(name("cycles"),),
        sensor="powercap",
        split=SplitRules(SplitOptions(idle_w=10, carbon_g_per_kwh=400.0)),
        gpus=(GPU._replace(name=name(GPU.name)),),
        notes=(name("Made up."),),
    )
    trace_setup = usual_setup._replace(**changes)
    windows = [_second(number, name) for number in range(10)]
    if not trace_setup.domains:
        windows = [each._replace(readings=()) for each in windows]
    return trace_setup, [_with_gpu(step) for step in steps(trace_setup, windows)]


def full_report(every_name=None, **changes):
    trace_setup, all_steps = full_trace(every_name, **changes)
    rollup = Rollup(trace_setup)
    for step in all_steps:
        rollup.add(step)
    return rollup.report(exit_code=0)
