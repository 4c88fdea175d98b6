"""Slurm's jobs. No file on a node names a job, so its workload is its user."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from jtrace.kernel.processes import process_folder
from jtrace.model.window import CgroupName
from jtrace.target.naming.host_files import HostFiles
from jtrace.target.naming.words import ANY, named

# From 26.05 on, a job's cgroup is called by an id that is unique for ever.
_JOB = r"job_(\d+)|(s[0-9A-Z]{13})"
_DAEMON = "slurmstepd"


def _user_of(pids: Sequence[int]) -> int | None:
    for pid in pids:
        with suppress(OSError):
            # A task is root's until slurmstepd has set it up.
            if uid := os.stat(process_folder(pid)).st_uid:
                return uid
    return None


class SlurmJob(NamedTuple):
    job: str
    below: tuple[str, ...]
    uid: int | None
    """Only v1 has it in the path."""

    @classmethod
    def at(cls, parts: tuple[str, ...], index: int) -> "SlurmJob | None":
        parent = parts[index - 1] if index else ""
        is_v1 = index > 1 and parts[index - 2].startswith("slurm")
        user = re.fullmatch(r"uid_(\d{1,10})", parent) if is_v1 else None
        if not (user or parent.endswith(f"{_DAEMON}.scope")):
            return None
        if not (match := re.fullmatch(_JOB, parts[index])):
            return None
        job, below = match[1] or match[2], parts[index + 1 :]
        if below and below[0].startswith("step_"):
            job, below = f"{job}.{below[0].removeprefix('step_')}", below[1:]
        if len(below) > 1 and below[0] == "user":
            below = below[1:]
        return cls(job, below, int(user[1]) if user else None)

    @property
    def home_uid(self) -> int | None:
        return None

    @property
    def is_named_by_tasks(self) -> bool:
        return self.uid is None

    @property
    def _is_daemon(self) -> bool:
        return self.below[:1] == ("slurm",)

    def _named(self, user: str) -> CgroupName:
        return named(f"slurm:{self.job}", f"slurm:{user}", self.below)

    def from_path(self) -> CgroupName:
        if self._is_daemon:
            return self._named(_DAEMON)
        return self._named(ANY if self.uid is None else f"uid-{self.uid}")

    def from_files(self, files: HostFiles, pids: Sequence[int]) -> tuple[CgroupName, bool]:
        uid = _user_of(pids) if self.uid is None else self.uid
        if self._is_daemon or uid is None:
            return self.from_path(), self._is_daemon
        user = files.user(uid)
        return self._named(user[0] if user else f"uid-{uid}"), True
