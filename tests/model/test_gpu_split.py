import pytest
from hypothesis import given
from hypothesis import strategies as st

from jtrace.model.attribute import State, attribute
from jtrace.model.gpu_split import GpuState, split_gpus
from jtrace.model.gpus import Gpu, GpuReading, GpuUse
from jtrace.model.rollup import Rollup
from jtrace.model.step import Step
from jtrace.model.window import Span

from support.windows import SECOND, account, setup, window

GPU = Gpu("GPU-1", 0, "Board", "nvml", "counter")
TICK = SECOND // 10


def readings(*ticks, counter=lambda joules: joules):
    """For each tenth of a second: the watts, the board's use, and its users by PID."""
    made, joules = [], 1000.0
    for index, (watts, use, users) in enumerate([ticks[0], *ticks]):
        joules += watts / 10
        counted = counter(joules)
        made.append(
            GpuReading(
                GPU.uuid,
                index * TICK,
                None if counted is None else round(counted * 1e6),
                watts * 10**6,
                use,
                users=None if users is None else tuple(GpuUse(*item) for item in users.items()),
                users_since_ns=(index - 1) * TICK,
            )
        )
    return made


def gpu_steps(trace_setup, taken, seconds, accounts=(), spans=(), window_s=0.25):
    state, count = GpuState(), round(seconds / window_s)
    for index in range(count):
        present = accounts if index == 0 else ()
        each = window(index * window_s, (index + 1) * window_s, *present, spans=spans)
        own = [r for r in taken if each.start_ns - (index == 0) < r.time_ns <= each.end_ns]
        each = each._replace(gpu_readings=tuple(own))
        slices, state = split_gpus(trace_setup, state, each, is_last=index == count - 1)
        attribution = attribute(trace_setup, State(), each)[0]._replace(gpu_slices=slices)
        yield Step(each, attribution), state


def report(taken, seconds, *accounts, gpu=GPU, **options):
    trace_setup = setup(gpus=(gpu,), root_pid=1)
    rollup = Rollup(trace_setup)
    for step, _ in gpu_steps(trace_setup, taken, seconds, accounts, **options):
        rollup.add(step)
    return rollup.report()


def by_phase(result):
    return {phase.name: phase.metrics.gpu_energy_j for phase in result.phases}


IDLE = (50, 0, {})


def test_users_share_what_the_board_drew_while_it_was_busy():
    taken = readings(*[IDLE] * 10, *[(170, 60, {1: 30, 2: 15, 9: 15})] * 10)
    result = report(taken, 2, account(1, cgroup="/a"), account(2, cgroup="/b"))
    row = result.gpus[0]
    assert (row.board_j, row.idle_j, row.target_j, row.others_j) == (220, 70, 112.5, 37.5)
    assert {c.path: c.metrics.gpu_energy_j for c in result.cgroups} == {"/a": 75, "/b": 37.5}
    assert result.is_estimated
    assert result.total.energy_j == 0


def test_a_desktop_that_barely_uses_the_gpu_is_not_charged_its_idle_power():
    result = report(readings(*[(50, 2, {1: 2})] * 10), 1, account(1))
    assert result.total.gpu_energy_j == 1


def test_shares_are_called_upper_bounds_until_idle_is_known():
    result = report(readings(*[(150, 50, {1: 50})] * 10), 1, account(1))
    assert result.total.gpu_energy_j == 150
    assert any("upper bounds" in note for note in result.notes)


def test_users_named_a_second_late_are_charged_in_the_phases_that_they_slept_through():
    busy = (250, 100, {})
    taken = readings(*[IDLE] * 10, *[busy] * 9, (250, 100, {2: 100}))
    spans = (Span(1, "load", 1, 15 * TICK), Span(1, "train", 15 * TICK, 99 * SECOND))
    result = report(taken, 2, account(1), account(2), spans=spans)
    assert by_phase(result) == {"(start)": 0, "load": 125, "train": 125}


def test_a_process_keeps_the_last_moments_that_no_sample_covers():
    taken = readings(*[(250, 100, {1: 100})] * 5, *[(250, 100, {})] * 25)
    row = report(taken, 3, account(1)).gpus[0]
    assert (row.target_j, row.unattributed_j) == (16 * 25, 14 * 25)


def test_a_pid_that_a_stranger_takes_over_is_no_longer_the_targets():
    taken = readings(*[IDLE] * 40, *[(250, 100, {2: 100})] * 10)
    row = report(taken, 5, account(2, exited=True)).gpus[0]
    assert (row.target_j, row.others_j) == (0, 250)


def test_use_that_drm_does_not_see_is_not_charged_to_those_it_does():
    taken = readings(*[(200, 100, {1: 10})] * 10)
    row = report(taken, 1, account(1), gpu=GPU._replace(source="hwmon")).gpus[0]
    assert (row.target_j, row.unattributed_j) == (20, 180)


@pytest.mark.parametrize(
    ("counter", "method"),
    [
        (lambda joules: joules, "counter"),
        (lambda joules: 7, "power"),
        (lambda joules: joules / 50, "power"),
        (lambda joules: min(joules, 1050), "mixed"),
        (lambda joules: joules % 1080, "mixed"),
        (lambda joules: joules + 1e9 * (joules > 1080), "mixed"),
        (lambda joules: None if 1040 < joules < 1060 else joules, "counter"),
    ],
    ids=["sound", "frozen", "slow", "freezes", "reset", "jump", "unread"],
)
def test_power_stands_in_for_a_counter_that_is_wrong(counter, method):
    taken = readings(*[IDLE] * 30, counter=counter)
    row = report(taken, 3, gpu=GPU._replace(source="amdsmi")).gpus[0]
    assert (row.board_j, row.method) == (150, method)


def test_a_counter_that_never_moves_is_no_sensor():
    taken = [r._replace(power_uw=None) for r in readings(*[IDLE] * 10, counter=lambda _: 7)]
    result = report(taken, 1)
    assert result.gpus[0].board_j is result.total.gpu_energy_j is None


def test_a_silence_costs_only_the_phases_that_it_touches():
    taken = readings(*[(250, 100, {1: 100})] * 70)
    del taken[15:55]
    edges = {"before": (0, 1), "during": (1, 6), "after": (6, 9)}
    spans = tuple(Span(1, name, a * SECOND, b * SECOND) for name, (a, b) in edges.items())
    result = report(taken, 7, account(1, phase="before"), spans=spans)
    assert by_phase(result) == {"before": 250, "during": None, "after": 250}
    assert result.total.gpu_energy_j is result.processes[0].metrics.gpu_energy_j is None


def test_a_reading_that_comes_after_its_time_was_given_up_is_ignored():
    trace_setup, taken = setup(gpus=(GPU,)), readings(*[IDLE] * 50)
    first, state = split_gpus(trace_setup, GpuState(), window(0, 4))
    late = window(4, 5, gpu_readings=(taken[1], *taken[40:]))
    second, _ = split_gpus(trace_setup, state, late, is_last=True)
    assert [piece.board_uj for piece in first + second] == [None] + [5_000_000] * 10


@pytest.mark.parametrize("taken", [[], readings(*[(250, 100, {})] * 1200)], ids=["hung", "busy"])
def test_the_state_stays_small(taken):
    for _, state in gpu_steps(setup(gpus=(GPU,)), taken, 120):
        assert len(state.pasts) < 20
        assert len(state.boards[GPU.uuid].waiting) < 20


_USERS = st.none() | st.dictionaries(st.sampled_from([1, 2, 9, None]), st.integers(1, 100))
_TICKS = st.tuples(st.integers(1, 700), st.none() | st.integers(0, 100), _USERS)


@given(st.lists(_TICKS, min_size=20, max_size=20), st.sampled_from([0.04, 0.25, 1]))
def test_every_microjoule_is_given_once(ticks, window_s):
    taken, spans = readings(*ticks), (Span(1, "work", 777_777_777, 99 * SECOND),)
    steps = gpu_steps(setup(gpus=(GPU,)), taken, 2, (account(1), account(2)), spans, window_s)
    slices = [piece for step, _ in steps for piece in step.attribution.gpu_slices]
    assert [piece.begin_ns for piece in slices] == [0, *(piece.end_ns for piece in slices[:-1])]
    assert sum(piece.board_uj for piece in slices) == taken[-1].counter_uj - taken[0].counter_uj
    for piece in slices:
        parts = piece.idle_uj, piece.target_uj, piece.others_uj, piece.unattributed_uj
        assert sum(parts) == piece.board_uj
        assert min(parts) >= 0
