"""Machines with an init system of their own: LXC, LXD, Incus, Proxmox, nspawn and libvirt."""

import re
from typing import NamedTuple

from jtrace.model.window import CgroupName
from jtrace.target.naming.units import uid_of, unescaped
from jtrace.target.naming.words import named, without_ids

# A cgroup that names a guest by itself, and the kind of guest.
_CGROUPS = (
    (re.compile(r"lxc\.(?:payload|monitor)\.(.+)"), "lxc"),
    (re.compile(r"systemd-nspawn@(.+)\.service"), "machine"),
    (re.compile(r"machine-lxc-\d+-(.+)\.scope"), "lxc"),
    # A virtual machine is only threads to its host, so it is left to be named as a unit.
    (re.compile(r"machine-(?!qemu-)(.+)\.scope"), "machine"),
)
# Proxmox, and LXC before 4.0, keep each guest's cgroup in one of these.
_PARENTS = ("lxc", "lxc.payload", "lxc.monitor")
# Cgroups that only set the guest apart from its supervisor.
_WRAPPERS = ("ns", "payload")


class Guest(NamedTuple):
    label: str
    inside: tuple[str, ...]
    """The cgroup's path as the guest sees it."""

    @classmethod
    def at(cls, parts: tuple[str, ...], index: int) -> "Guest | None":
        if not (label := _label(parts, index)):
            return None
        owner, inside = uid_of(parts[:index]), parts[index + 1 :]
        if owner is not None:  # each user has names of their own
            label = f"user@{owner}/{label}"
        parent = parts[index - 1] if index else ""
        if parent == "lxc.monitor" or parts[index].startswith("lxc.monitor."):
            return cls(label, ("monitor", *inside))
        return cls(label, inside[1:] if inside and inside[0] in _WRAPPERS else inside)

    def name(self, of_inside: CgroupName | None) -> CgroupName:
        """`of_inside` is the name that the guest would give the cgroup, if better than its path."""
        lasting = without_ids(self.label)
        if of_inside is None:
            return named(self.label, lasting, self.inside)
        return named(f"{self.label}/{of_inside.name}", f"{lasting}/{of_inside.workload}")


def _label(parts: tuple[str, ...], index: int) -> str | None:
    part, parent = unescaped(parts[index]), parts[index - 1] if index else ""
    for pattern, kind in _CGROUPS:
        if match := pattern.fullmatch(part):
            return f"{kind}:{match[1]}"
    if parent in _PARENTS:
        return f"lxc:{part}"
    # nspawn may also call its scope after the machine alone.
    is_scope = parent == "machine.slice" and part.endswith(".scope")
    if is_scope and parts[index + 1 : index + 2] in (("payload",), ("supervisor",)):
        return f"machine:{part.removesuffix('.scope')}"
    return None
