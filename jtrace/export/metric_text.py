"""Any metric, by its name in JSON, in words and figures for people."""

from jtrace.export import units
from jtrace.model.compare.samples import PEAK_RSS
from jtrace.model.text import printable

_LABELS = {
    "wall_s": "wall",
    "cpu_s": "CPU",
    "self_cpu_s": "self CPU",
    "user_s": "user",
    "kernel_s": "kernel",
    "energy_j": "energy",
    "self_energy_j": "self energy",
    "gpu_energy_j": "GPU energy",
    "page_faults": "faults",
    "context_switches": "switches",
    PEAK_RSS: "peak RSS",
    "read_bytes": "read",
    "write_bytes": "written",
    "count": "count",
}
_FEW = 100


def metric_label(metric: str) -> str:
    return _LABELS.get(metric) or printable(metric)


def _amount(metric: str, value: float) -> str:
    unit = metric.rpartition("_")[2] if metric in _LABELS else ""
    if unit == "s":
        return units.brief_seconds(value)
    if unit == "j":
        return units.joules(value, estimated=False)
    if unit == "bytes":
        return units.size(round(value))
    return f"{value:.3g}" if 0.001 < value < _FEW else units.count(value)


def metric_text(
    metric: str, value: float | None, *, is_rough: bool = False, as_rate: bool = False
) -> str:
    if value is None:
        return units.UNKNOWN
    text = _amount(metric, value)
    if as_rate and metric != PEAK_RSS:
        text = f"{text[:-1]}W" if text.endswith("J") else f"{text}/s"
    return "~" * is_rough + text
