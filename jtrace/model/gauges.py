"""The names of gauges."""

# Levels in bytes, summed over the target's processes.
RSS = "rss"
PSS = "pss"
VM_SIZE = "vm_size"

# For the target's cgroup: one level in bytes, then running totals.
CGROUP_MEMORY = "cgroup_memory"
CGROUP_CPU_NS = "cgroup_cpu_ns"
CGROUP_USER_NS = "cgroup_user_ns"
CGROUP_SYSTEM_NS = "cgroup_system_ns"
CGROUP_PERIODS = "cgroup_periods"
CGROUP_THROTTLED_PERIODS = "cgroup_throttled_periods"
CGROUP_THROTTLED_NS = "cgroup_throttled_ns"
CGROUP_READ_BYTES = "cgroup_read_bytes"
CGROUP_WRITE_BYTES = "cgroup_write_bytes"

# For the whole machine. A prefix is followed by a CPU's number or a device's name.
RAM_USED = "ram_used"
BUSY_TICKS_PREFIX = "busy_ticks:"
IDLE_TICKS_PREFIX = "idle_ticks:"
CELSIUS_PREFIX = "celsius:"
# Over all CPUs, at one moment.
CPU_HZ_MIN = "cpu_hz_min"
CPU_HZ_MEAN = "cpu_hz_mean"
CPU_HZ_MAX = "cpu_hz_max"

TARGET_LEVELS = frozenset({RSS, PSS, VM_SIZE, CGROUP_MEMORY})
