"""What the naming of a cgroup needs to know of a container, a pod or a job."""

from collections.abc import Sequence
from typing import Protocol

from jtrace.model.window import CgroupName
from jtrace.target.naming.host_files import HostFiles


class Layout(Protocol):
    @property
    def is_named_by_tasks(self) -> bool:
        """Then any window in which it runs may be the only one that tells."""

    @property
    def home_uid(self) -> int | None:
        """The user in whose home its files may be."""

    def from_path(self) -> CgroupName:
        """The best that can be said with no file."""

    def from_files(self, files: HostFiles, pids: Sequence[int]) -> tuple[CgroupName, bool]:
        """Also whether that is all that there is to know. `pids` ran in the cgroup just now."""
