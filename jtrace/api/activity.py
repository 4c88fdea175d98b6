"""`Activity`: the whole machine's load and power during a block."""

import time
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from types import TracebackType
from typing import Any, Self

from jtrace.api.messages import BEGIN, EDGE, ActivityJob
from jtrace.api.worker import Worker
from jtrace.errors import JtraceError, UsageError
from jtrace.model.activity_log import ActivityLog, Stretch
from jtrace.model.settings import MAX_INTERVAL_S, MIN_INTERVAL_S
from jtrace.workflows.config import parse_config, settings_of, shown

_KEYS = ("energy", "gpus", "sysfs", "use_root")


class _SliceError(UsageError, RuntimeError):
    """A method was called at the wrong moment."""


class Activity:
    """A context manager that samples the whole machine every `sleep` seconds. It needs no root.

    The interval is at least 0.01 s. `define` takes "energy", "gpus", "sysfs", and for a wall
    meter the "meter.*" keys and "use_root".
    """

    def __init__(self, sleep: float = 0.05, define: Mapping[str, object] | None = None) -> None:
        if type(sleep) is bool or not (
            isinstance(sleep, int | float) and 0 < sleep <= MAX_INTERVAL_S
        ):
            raise UsageError(f"sleep cannot be {shown(sleep)}", "give seconds, such as 0.05")
        config = parse_config({} if define is None else define, "define")
        for key, value in config.items():
            # Activity always goes on without a source that is absent.
            is_heeded = key in _KEYS or key.startswith("meter.")
            if not is_heeded and not (key.endswith(".ignore_on_failure") and value):
                raise UsageError(
                    f"{key} has no effect on Activity",
                    f"define only {', '.join(_KEYS)} and meter.*",
                )
        if config.get("sources.rapl.ignore_on_failure") and config.get("energy") == "measured":
            del config["energy"]
        self._settings = settings_of(config)._replace(
            interval_s=max(sleep, MIN_INTERVAL_S), backend="none", gauges={"machine": None}
        )
        self._worker: Worker | None = None
        self._log: ActivityLog | None = None
        self._unix_offset_ns = self._begin_ns = self._end_ns = 0
        self._stretches: dict[Hashable, list[Stretch]] = {}
        self._open_slice: tuple[Hashable, int] | None = None

    def __enter__(self) -> Self:
        if self._worker:
            raise _SliceError("this Activity has been entered before", "make another")
        worker = Worker(ActivityJob(self._settings))
        try:
            worker.receive()
            worker.tell(BEGIN)
            worker.receive()
        except BaseException:
            worker.close(0)
            raise
        self._worker = worker
        self._begin_ns = time.monotonic_ns()
        self._unix_offset_ns = time.time_ns() - self._begin_ns
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._end_ns = time.monotonic_ns()
        self._close_slice(self._end_ns)
        if not (self._worker and self._worker.is_ours):
            return
        self._worker.end_job()
        try:
            # The block's own exception matters more.
            with suppress(*([JtraceError] if error else [])):
                log = self._worker.receive()
                assert isinstance(log, ActivityLog)
                self._log = log
        finally:
            self._worker.close(0)

    def _edge(self) -> int:
        """Closes the open slice, and has the sensors read, so that slices do not smear."""
        if self._worker is None or self._end_ns:
            raise _SliceError("slices exist only within the block", "call this inside `with`")
        now_ns = time.monotonic_ns()
        self._close_slice(now_ns)
        self._worker.tell(EDGE)
        return now_ns

    def _close_slice(self, now_ns: int) -> None:
        if self._open_slice:
            (label, begin_ns), self._open_slice = self._open_slice, None
            self._stretches.setdefault(label, []).append((begin_ns, now_ns))

    def start_slice(self, label: Hashable) -> None:
        """Closes the open slice, if any, and opens another. Slices with one label are joined."""
        try:
            hash(label)
        except TypeError as error:
            raise UsageError(
                f"{shown(label)} cannot be a label", "give a hashable, such as a string or a tuple"
            ) from error
        self._open_slice = label, self._edge()

    def stop_slice(self) -> Hashable:
        """Closes the open slice, and returns its label."""
        if self._open_slice is None:
            raise _SliceError("no slice is open", "call start_slice(label) first")
        label, _ = self._open_slice
        self._edge()
        return label

    def _finished_log(self) -> ActivityLog:
        if self._log:
            return self._log
        if self._end_ns:
            raise JtraceError(
                "this Activity has no readings: its sampler failed, or this process is a fork",
                "measure again, and take the results in the process that entered it",
            )
        raise _SliceError("the Activity has not ended", "take its results after the `with` block")

    def _describe(self, log: ActivityLog, stretches: Sequence[Stretch]) -> dict[str, Any]:
        return {
            "start": (stretches[0][0] + self._unix_offset_ns) / 1e9,
            "duration": sum(end_ns - begin_ns for begin_ns, end_ns in stretches) / 1e9,
            **log.describe(stretches),
        }

    def get_full(self) -> dict[str, Any]:
        """`start`, `duration`, and the block's `ps_*`, `rapl_*`, `gpu_*` and `wattmeter_*` keys.

        A source that is absent has no keys.
        """
        return self._describe(self._finished_log(), [(self._begin_ns, self._end_ns)])

    def get_slices(self) -> dict[Hashable, dict[str, Any]]:
        """For each label, in order of first use, a dictionary like that of `get_full`."""
        log = self._finished_log()
        return {label: self._describe(log, each) for label, each in self._stretches.items()}
