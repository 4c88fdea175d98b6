"""Kubernetes pods and their containers, under the systemd and the cgroupfs driver."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jtrace.model.window import CgroupName
from jtrace.target.naming.containers import (
    ID_CHARS,
    container_of,
    containerd_bundle,
    docker_config,
)
from jtrace.target.naming.host_files import HostFiles, text_at
from jtrace.target.naming.words import ANY, SHORT_ID_CHARS, UUID, named, without_ids

# A static pod's uid is a hash. After the colon comes a container, where containerd uses cgroupfs
# and the kubelet systemd.
_CGROUP = rf"(?:.*kubepods.*-)?pod({UUID}|[0-9a-f]{{32}})(?:\.slice)?(?::(.+))?"
# The API server's random suffixes and a ReplicaSet's hash have no vowels, and no 0, 1 or 3.
_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"
_LONGEST_GENERATED_NAME = 63
_SUFFIX_CHARS = 5
_SANDBOX = "pause"


class _Identity(NamedTuple):
    namespace: str = ""
    pod: str = ""
    container: str = ""


def controller_of(pod: str) -> str:
    """The Deployment, CronJob, Job, DaemonSet or StatefulSet, by how each names its pods."""
    if len(pod) == _LONGEST_GENERATED_NAME and re.fullmatch(f"{_RANDOM}+", pod[-_SUFFIX_CHARS:]):
        # What comes before the suffix was cut to fit, perhaps within the hash.
        return re.sub(rf"-(?:{_RANDOM}{{0,10}}|\d+)-?$", "", pod[:-_SUFFIX_CHARS])
    made_up = rf"(?:-{_RANDOM}{{6,10}}|(?:-\d{{8,}})?(?:-\d{{1,5}})?)-{_RANDOM}{{5}}|-\d+"
    return re.sub(f"(?:{made_up})$", "", pod)


def _logged_pods(files: HostFiles) -> dict[str, _Identity]:
    """The kubelet calls a pod's folder NAMESPACE_POD_UID."""
    rows = (entry.split("_") for entry in files.entries("/var/log/pods"))
    return {row[2]: _Identity(*row[:2]) for row in rows if len(row) == 3}


def _logged_containers(files: HostFiles) -> dict[str, _Identity]:
    """And a container's link POD_NAMESPACE_CONTAINER-ID.log."""
    rows = (entry.removesuffix(".log").split("_") for entry in files.entries("/var/log/containers"))
    return {
        row[2][-ID_CHARS:]: _Identity(row[1], row[0], row[2][: -ID_CHARS - 1])
        for row in rows
        if len(row) == 3
    }


def _configured(files: HostFiles, container_id: str) -> _Identity:
    """By the runtime, which knows a container before it has a log, and a sandbox too."""
    if bundle := containerd_bundle(files, container_id):
        keys = ("sandbox-namespace", "sandbox-name", "container-name")
        found = [text_at(bundle, "annotations", f"io.kubernetes.cri.{key}") for key in keys]
    else:
        crio = f"/run/containers/storage/overlay-containers/{container_id}/userdata/config.json"
        config = files.document(crio) or docker_config(files, container_id)
        found = [
            text_at(config, "annotations", label) or text_at(config, "Config", "Labels", label)
            for key in ("pod.namespace", "pod.name", "container.name")
            for label in [f"io.kubernetes.{key}"]
        ]
    namespace, pod, container = found
    return _Identity(namespace, pod, _SANDBOX if container in ("", "POD") else container)


class Pod(NamedTuple):
    uid: str
    container_id: str
    below: tuple[str, ...]

    @classmethod
    def at(cls, parts: tuple[str, ...], index: int) -> "Pod | None":
        if "pod" not in parts[index] or not (match := re.fullmatch(_CGROUP, parts[index])):
            return None
        uid, below = match[1].replace("_", "-"), (*filter(None, [match[2]]), *parts[index + 1 :])
        if not (below and (container := container_of(below[0]))):
            return cls(uid, "", below)
        role = ("conmon",) if container[0].endswith("conmon") else ()
        return cls(uid, container[1], (*role, *below[1:]))

    @property
    def home_uid(self) -> int | None:
        return None

    @property
    def is_named_by_tasks(self) -> bool:
        return False

    def _named(self, identity: _Identity) -> CgroupName:
        container = identity.container or self.container_id[:SHORT_ID_CHARS]
        below = (container, *self.below) if container else self.below
        if not identity.pod:
            return named(f"k8s:{self.uid[:8]}", f"k8s:{ANY}", below)
        is_static = "-" not in self.uid  # its name ends in the node's, and never changes
        controller = identity.pod if is_static else without_ids(controller_of(identity.pod))
        prefix = f"k8s:{identity.namespace}/"
        return named(prefix + identity.pod, prefix + controller, below)

    def from_path(self) -> CgroupName:
        return self._named(_Identity())

    def from_files(self, files: HostFiles, pids: Sequence[int]) -> tuple[CgroupName, bool]:
        if self.container_id:
            logged = files.once(_logged_containers).get(self.container_id)
            if (identity := logged or _configured(files, self.container_id)).pod:
                return self._named(identity), True
        pod = files.once(_logged_pods).get(self.uid, _Identity())
        return self._named(pod), bool(pod.pod) and not self.container_id
