from jtrace.model.feed import Snapshot
from jtrace.model.gpus import Gpu, GpuRow
from jtrace.tui.rows import process_table
from jtrace.tui.summary import summary

from support.windows import account, report_of, setup, window

PLAIN = report_of(setup(), window(0, 1, account(7, 0.5)))


def test_watts_are_of_the_time_that_the_joules_cover():
    gpu = Gpu("GPU-1", 0, "Board", "nvml", "counter")
    metrics = PLAIN.total._replace(gpu_energy_j=80)
    report = PLAIN._replace(
        total=metrics,
        processes=(PLAIN.processes[0]._replace(metrics=metrics),),
        gpus=(GpuRow(gpu, "counter", 0.1, 0.8, 120, 40, 80, 0, 0, 50, None, None),),
    )
    columns, (row,) = process_table(Snapshot(report, report))
    assert {column.heading: column.text(row) for column in columns}["GPU"] == "100 W"
    assert "GPU 150 W" in summary(Snapshot(report, report)).plain


def test_with_no_gpu_there_is_no_word_of_one():
    snapshot = Snapshot(PLAIN, PLAIN)
    assert "GPU" not in [column.heading for column in process_table(snapshot).columns]
    assert "GPU" not in summary(snapshot).plain
