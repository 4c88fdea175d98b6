"""Containers of Docker, Podman and containerd, outside Kubernetes."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jtrace.model.window import CgroupName
from jtrace.target.naming.generated_names import is_generated
from jtrace.target.naming.host_files import HostFiles, parsed, text_at
from jtrace.target.naming.units import uid_of
from jtrace.target.naming.words import ANY, SHORT_ID_CHARS, named, without_ids

ID_CHARS = 64
_CGROUP = r"(?:([a-z-]+)[-:])?([0-9a-f]{64})(?:\.scope)?"
_RUNTIMES = {
    "docker": "docker",
    "libpod": "podman",
    "libpod-conmon": "podman",
    "libpod-payload": "podman",
    "nerdctl": "containerd",
    "cri-containerd": "containerd",
}
_UNKNOWN_RUNTIME = "container"
_DOCKER_ROOTS = ("/var/lib/docker", "/var/snap/docker/common/var-lib-docker")
_PODMAN_ROOT = "/var/lib/containers/storage"
_CONTAINERD_STATES = (
    "/run/containerd",
    "/run/k3s/containerd",
    "/run/k0s/containerd",
    "/var/snap/microk8s/common/run/containerd",
)
_MAX_NAMESPACES = 16
# Labels that together name a service, whose containers come and go.
_SERVICE_LABELS = (
    ("com.docker.swarm.service.name",),
    ("com.docker.compose.project", "com.docker.compose.service"),
    ("com.amazonaws.ecs.task-definition-family", "com.amazonaws.ecs.container-name"),
)


class _Found(NamedTuple):
    name: str
    workload: str


def container_of(part: str) -> tuple[str, str] | None:
    """The runtime's prefix, if any, and the id."""
    match = re.fullmatch(_CGROUP, part) if len(part) >= ID_CHARS else None
    return (match[1] or "", match[2]) if match else None


def _workload(name: str, image: str) -> str:
    repository = image.partition("@")[0].rpartition("/")[2].partition(":")[0]
    return without_ids(repository if repository and is_generated(name) else name)


def _docker_roots(files: HostFiles) -> tuple[str, ...]:
    chosen = text_at(files.document("/etc/docker/daemon.json"), "data-root")
    return (chosen, *_DOCKER_ROOTS) if chosen else _DOCKER_ROOTS


def _stores(
    files: HostFiles, uid: int | None, in_home: str, systems: Sequence[str]
) -> Iterator[tuple[str, int | None]]:
    """Each with the user who must own its files. A user's come last: homes may be slow."""
    yield from ((root, None) for root in systems)
    if uid and (user := files.user(uid)):
        yield f"{user[1]}/{in_home}", uid


def docker_config(files: HostFiles, container_id: str, uid: int | None = None) -> object:
    for root, owner in _stores(files, uid, ".local/share/docker", files.once(_docker_roots)):
        if config := files.document(f"{root}/containers/{container_id}/config.v2.json", owner):
            return config
    return None


def _docker(files: HostFiles, container_id: str, uid: int | None) -> _Found | None:
    config = docker_config(files, container_id, uid)
    if not (name := text_at(config, "Name").removeprefix("/")):
        return None
    for keys in _SERVICE_LABELS:
        if all(labels := [text_at(config, "Config", "Labels", key) for key in keys]):
            return _Found(name, "/".join(labels))
    return _Found(name, _workload(name, text_at(config, "Config", "Image")))


def _podman_roots(files: HostFiles) -> tuple[str, ...]:
    settings = files.read("/etc/containers/storage.conf").decode(errors="replace")
    return (*re.findall(r'^graphroot *= *"([^"\n]+)"', settings, re.MULTILINE)[:1], _PODMAN_ROOT)


def _podman_containers(files: HostFiles, root: str, owner: int | None) -> dict[str, _Found]:
    found = {}
    for driver in ("overlay", "btrfs", "zfs", "vfs"):
        for kind in ("containers", "volatile-containers"):
            rows = files.document(f"{root}/{driver}-containers/{kind}.json", owner)
            for row in rows if isinstance(rows, list) else ():
                names = row.get("names") if isinstance(row, dict) else None
                if isinstance(names, list) and names and (name := text_at(names[0])):
                    image = text_at(parsed(text_at(row, "metadata")), "image-name")
                    found[text_at(row, "id")] = _Found(name, _workload(name, image))
    return found


def _podman(files: HostFiles, container_id: str, uid: int | None) -> _Found | None:
    stores = _stores(files, uid, ".local/share/containers/storage", files.once(_podman_roots))
    for root, owner in stores:
        if found := files.once(_podman_containers, root, owner).get(container_id):
            return found
    return None


def _bundle_folders(files: HostFiles) -> list[str]:
    tasks = [f"{state}/io.containerd.runtime.v2.task" for state in _CONTAINERD_STATES]
    return [f"{task}/{name}" for task in tasks for name in files.entries(task)[:_MAX_NAMESPACES]]


def containerd_bundle(files: HostFiles, container_id: str) -> object:
    """The OCI configuration of a running container."""
    for folder in files.once(_bundle_folders):
        if config := files.document(f"{folder}/{container_id}/config.json"):
            return config
    return None


def _containerd(files: HostFiles, container_id: str, uid: int | None) -> _Found | None:
    if not (name := text_at(containerd_bundle(files, container_id), "annotations", "nerdctl/name")):
        return None
    # nerdctl calls an unnamed container after its image and the start of its id.
    return _Found(name, without_ids(name.removesuffix(f"-{container_id[:5]}")))


_FINDERS = {"docker": _docker, "podman": _podman, "containerd": _containerd}


class Container(NamedTuple):
    runtime: str
    id: str
    below: tuple[str, ...]
    uid: int | None

    @classmethod
    def at(cls, parts: tuple[str, ...], index: int) -> "Container | None":
        if not (container := container_of(parts[index])):
            return None
        prefix, container_id = container
        if prefix and prefix not in _RUNTIMES:
            return None
        parent = parts[index - 1] if index else ""
        runtime = _RUNTIMES.get(prefix or parent, _UNKNOWN_RUNTIME)
        role = ("conmon",) if prefix.endswith("conmon") else ()
        return cls(runtime, container_id, (*role, *parts[index + 1 :]), uid_of(parts[:index]))

    @property
    def home_uid(self) -> int | None:
        return self.uid

    @property
    def is_named_by_tasks(self) -> bool:
        return False

    def _named(self, runtime: str, found: _Found) -> CgroupName:
        # Each user's rootless containers have names of their own.
        owner = f"user@{self.uid}/" if self.uid else ""
        return named(f"{runtime}:{found.name}", f"{owner}{runtime}:{found.workload}", self.below)

    def from_path(self) -> CgroupName:
        return self._named(self.runtime, _Found(self.id[:SHORT_ID_CHARS], ANY))

    def from_files(self, files: HostFiles, pids: Sequence[int]) -> tuple[CgroupName, bool]:
        for runtime, find in _FINDERS.items():
            may_be_its = self.runtime in (runtime, _UNKNOWN_RUNTIME)
            if may_be_its and (found := find(files, self.id, self.uid)):
                return self._named(runtime, found), True
        return self.from_path(), False
