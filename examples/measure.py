"""Counts events around a call and around a block. It needs no root."""

from jtrace import Hardware, JtraceError, Measure, PartialRead, Software, measure

faults, cpu_ns = measure([Software.PAGE_FAULTS, Software.TASK_CLOCK], bytearray, 64 << 20)
print(f"zeroing 64 MiB: {faults:,} page faults, {cpu_ns / 1e6:.1f} ms of CPU")

with Measure(["task-clock", "context-switches"]) as block:
    sorted(range(500_000), key=str)
cpu_ns, switches = block.read()
print(f"sorting: {cpu_ns / 1e6:.1f} ms of CPU, {switches} context switches")

try:
    (instructions,) = measure([Hardware.INSTRUCTIONS], sum, range(1_000_000))
    print(f"summing: {instructions:,} instructions")
except PartialRead as partial:
    print(f"summing: about {partial.estimates[0]} instructions ({partial.coverage[0]:.0%} counted)")
except JtraceError as error:
    print(f"summing: {error}")
