"""Samples the whole machine while it rests and while it works. It needs no root."""

import time

import jtrace

with jtrace.Activity(sleep=0.05) as activity:
    for _ in range(2):
        activity.start_slice("rest")
        time.sleep(0.1)
        activity.start_slice("work")
        sum(range(5_000_000))

for label, figures in {**activity.get_slices(), "in all": activity.get_full()}.items():
    watts = figures.get("rapl_power_avg")
    power = "no RAPL" if watts is None else f"{watts:.1f} W"
    print(f"{label}: {figures['duration']:.3f} s, {figures['ps_core_avg']:.0f}% CPU, {power}")
