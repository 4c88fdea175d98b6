"""Python's view of records.h. A test compares the two."""

from ctypes import Structure, c_char, c_int32, c_int64, c_uint8, c_uint32, c_uint64
from enum import IntEnum

COMM_BYTES = 16
NAME_BYTES = 128
SITE_BYTES = 256
PATH_BYTES = 256
MAX_COUNTERS = 16
TIMELINE_EDGES = 64
FIRST_COUNTER = 8
COUNTER_TOTALS = 3
MAX_TOTALS = FIRST_COUNTER + COUNTER_TOTALS * MAX_COUNTERS
CGROUP_V1 = 1 << 63
EVERY_PROCESS = 1
NO_SIBLING = 0xFFFFFFFF
NO_HIERARCHY = -1
NO_REGISTER = 0xFF
MAX_MARKER_KINDS = 4096
MAX_PHASE_NAMES = 4096
MAX_TIMELINES = 2048
MAX_ZONE_PATHS = 4096
SHARE_HOLDERS = 2048
BUCKET_MASK = 1023
OTHER_NAME = 1
FIRST_GIVEN_NAME = 2


class TargetKind(IntEnum):
    TARGET_ALL = 0
    TARGET_TREE = 1
    TARGET_LAUNCHED = 2
    TARGET_CGROUP = 3


class ReservedPhase(IntEnum):
    PHASE_START = 0
    PHASE_UNKNOWN = 1
    PHASE_OTHER = 2
    PHASE_UNMARKED = 3


class Loss(IntEnum):
    LOST_ACCOUNTS = 0
    LOST_TASKS = 1
    LOST_PHASE_NAMES = 2
    LOST_PHASE_EDGES = 3
    LOST_PHASE_OCCURRENCES = 4
    LOST_MARKING_PROCESSES = 5
    LOST_EVENTS = 6
    LOST_COUNTER_READS = 7
    LOST_ZONE_NAMES = 8
    LOST_ZONE_DEPTH = 9
    LOST_ZONE_ENDS = 10
    LOST_ZONE_SPANS = 11
    LOST_SUSPENDED_ZONES = 12
    LOST_UNFOLLOWED_MARKERS = 13


class SharedAccount(IntEnum):
    ACCOUNT_OTHERS = 0
    ACCOUNT_SPILL = 1


class SharedTable(IntEnum):
    TABLE_PHASE_NAMES = 0
    TABLE_ZONE_PATHS = 1
    TABLE_TIMELINES = 2


class EventKind(IntEnum):
    EVENT_SPAN = 0
    EVENT_CGROUP_REMOVED = 1
    EVENT_CODE_CHANGED = 2
    EVENT_FORKED = 3
    EVENT_EXECUTED = 4
    EVENT_LEFT = 5


class ArgumentKind(IntEnum):
    ARGUMENT_VALUE = 0
    ARGUMENT_MEMORY = 1
    ARGUMENT_IN_PLACE = 2


class Notice(IntEnum):
    NOTICE_PROFILE_HOOK = 0
    NOTICE_NO_HOOK = 1


class Injection(IntEnum):
    INJECT_TOKEN = 0
    INJECT_FOUND = 1
    INJECT_END = 2


class Action(IntEnum):
    NOTICE = 0
    MARK_PHASE = 1
    RESET_PHASE = 2
    BEGIN_ZONE = 3
    END_ZONE = 4
    CANCEL_ZONE = 5
    DROP_ZONE = 6
    SUSPEND_ZONE = 7
    RESUME_ZONE = 8


class Trap(IntEnum):
    TRAP_BREAKPOINT = 0
    TRAP_CALL = 1
    TRAP_FUNCTION = 2


class SpecialBucket(IntEnum):
    BUCKET_UNFINISHED = 1000
    BUCKET_RECURSED = 1001


class Config(Structure):
    _fields_ = (
        ("target_cgroup", c_uint64),
        ("clock_offset_ns", c_int64),
        ("target_kind", c_uint32),
        ("root_pid", c_uint32),
        ("tracer_pid", c_uint32),
        ("v1_hierarchy", c_int32),
        ("use_v2", c_uint32),
        ("counters", c_uint32),
        ("possible_cpus", c_uint32),
        ("has_fetch_atomics", c_uint32),
        ("has_counter_times", c_uint32),
        ("follow_occurrences", c_uint32),
        ("is_arm64", c_uint32),
        ("has_siblings", c_uint32),
        ("has_tickless_cpus", c_uint32),
        ("has_many_users", c_uint32),
        ("own_network", c_uint32),
        ("host_network", c_uint32),
    )


class AccountKey(Structure):
    _fields_ = (
        ("process", c_uint64),
        ("cgroup", c_uint64),
        ("phase", c_uint64),
        ("occurrence_ns", c_uint64),
        ("zone", c_uint64),
        ("pid", c_uint32),
        ("cpu_class", c_uint32),
        ("thread", c_uint64),
    )


class Account(Structure):
    _fields_ = (
        ("name", c_char * COMM_BYTES),
        ("named_ns", c_uint64),
        ("exited", c_uint64),
        ("parent", c_uint64),
        ("peak_rss_pages", c_uint64),
        ("marks", c_uint64),
        ("merged_wall_ns", c_uint64),
        ("totals", c_uint64 * MAX_TOTALS),
    )


class LedgerState(Structure):
    _fields_ = (
        ("accounts_opened", c_uint64 * 2),
        ("lost", c_uint64 * len(Loss)),
        ("timelines_created", c_uint64),
        ("edges_published", c_uint64),
        ("dying_tasks", c_uint64),
        ("spare_tasks", c_uint64),
        ("launcher_exec_id", c_uint64),
        ("started_ns", c_uint64),
        ("window_start_ns", c_uint64),
        ("zones_ended_ns", c_uint64),
        ("has_zones", c_uint64),
        ("notices", c_uint64),
        ("opened_process", c_uint64),
        ("zones_for", c_uint64),
        ("zones_round", c_uint64),
        ("root_key", AccountKey),
        ("pid_namespace", c_uint64),
        ("pid_level", c_uint32),
        ("half", c_uint32),
        ("blank_account", Account),
    )


class Shares(Structure):
    _fields_ = (("total", c_uint32), ("by_holder", c_uint32 * SHARE_HOLDERS))


class FlushRequest(Structure):
    _fields_ = (
        ("closing_half", c_uint64),
        ("cpu_class", c_uint64),
        ("is_last", c_uint64),
        ("sibling", c_uint64),
        ("opened_process", c_uint64),
        ("zones_for", c_uint64),
    )


class MarkedName(Structure):
    _fields_ = (
        ("text", c_char * NAME_BYTES),
        ("unread_address", c_uint64),
        ("pid", c_uint32),
        ("cut", c_uint32),
    )


class Edge(Structure):
    _fields_ = (
        ("time_ns", c_uint64),
        ("phase", c_uint64),
        ("occurrence_ns", c_uint64),
        ("seal", c_uint64),
    )

    def is_whole(self, number: int) -> bool:
        """Mirrors edge_seal() in edges.h."""
        seal = self.time_ns + self.phase + 3 * self.occurrence_ns + number + 1
        return bool(self.seal == seal % 2**64)


class Timeline(Structure):
    _fields_ = (
        ("edge_count", c_uint64),
        ("holder", c_uint64),
        ("followers", c_uint64),
        ("ended", c_uint64),
        ("budget_since_ns", c_uint64),
        ("budget_used", c_uint64),
        ("unmarked_phase", c_uint64),
        ("edges", Edge * TIMELINE_EDGES),
    )


class SpanEvent(Structure):
    _fields_ = (
        ("kind", c_uint64),
        ("process", c_uint64),
        ("phase", c_uint64),
        ("begin_ns", c_uint64),
        ("end_ns", c_uint64),
    )


class CgroupEvent(Structure):
    _fields_ = (
        ("kind", c_uint64),
        ("cgroup", c_uint64),
        ("parent", c_uint64),
        ("name", c_char * PATH_BYTES),
    )


class NetworkEvent(Structure):
    _fields_ = (("cgroup", c_uint64), ("pid", c_uint32), ("network", c_uint32))


class CodeEvent(Structure):
    _fields_ = (
        ("kind", c_uint64),
        ("pid", c_uint32),
        ("parent_pid", c_uint32),
        ("process", c_uint64),
    )


class Argument(Structure):
    _fields_ = (
        ("displacement", c_int32),
        ("kind", c_uint8),
        ("base", c_uint8),
        ("index", c_uint8),
        ("scale", c_uint8),
    )


class PhaseRequest(Structure):
    _fields_ = (
        ("kind", c_uint64),
        ("process", c_uint64),
        ("phase", c_uint64),
        ("time_ns", c_uint64),
    )


class Marker(Structure):
    _fields_ = (
        ("arguments", Argument * 3),
        ("given_name", c_uint64),
        ("literal_in", c_uint64),
        ("action", c_uint32),
        ("trap", c_uint32),
    )


class ZonePath(Structure):
    _fields_ = (
        ("parent", c_uint64),
        ("given_name", c_uint64),
        ("trap", c_uint64),
        ("name", MarkedName),
        ("site", c_char * SITE_BYTES),
    )


class OpenZone(Structure):
    _fields_ = (
        ("path", c_uint64),
        ("name", c_uint64),
        ("token", c_uint64),
        ("begin_ns", c_uint64),
        ("suspended_ns", c_uint64),
        ("stack_pointer", c_uint64),
        ("repeats", c_uint32),
        ("is_other", c_uint32),
    )


class SuspendedKey(Structure):
    _fields_ = (
        ("process", c_uint64),
        ("token", c_uint64),
    )


class SpanSums(Structure):
    _fields_ = (
        ("count", c_uint64),
        ("wall_ns", c_uint64),
        ("min_ns", c_uint64),
        ("max_ns", c_uint64),
        ("bytes", c_uint64),
    )
