import gc
import os
import subprocess
import threading
import time
import tracemalloc

import pytest

from jtrace.target import workloads
from jtrace.target.naming import host_files, lookups
from jtrace.target.naming.pods import controller_of
from jtrace.target.workloads import Workloads

from support.windows import account, setup, steps, window
from support.workloads import ID, UID, docker, pod, put

SLICE = f"kubepods-burstable-pod{UID.replace('-', '_')}.slice"
POD = f"/kubepods.slice/kubepods-burstable.slice/{SLICE}"
DOCKER = f"/system.slice/docker-{ID}.scope"
MANAGER = "/user.slice/user-1000.slice/user@1000.service"
NGINX = "/system.slice/nginx.service"
STEPD = "/system.slice/slurmstepd.scope"


@pytest.fixture(autouse=True)
def waits_s(monkeypatch):
    """How long each window would wait for names. Here it waits for them, however slow the host."""
    answers, asked_s = lookups.Lookups.answers, []

    def patiently(self, wait_s):
        asked_s.append(wait_s)
        return answers(self, 60 if wait_s else 0)

    monkeypatch.setattr(lookups.Lookups, "answers", patiently)
    return asked_s


def named_in_the_end(namer, second, path):
    """For a namer with its own patience, which may get a name only in a later window."""
    while (name := names_at(namer, second, path)[path]).workload == "docker:*":
        time.sleep(0.01)
    return name.workload


def names_at(namer, second, *paths, pid=1, is_last=True):
    accounts = (account(pid, cgroup=path) for path in paths)
    (step,) = steps(setup(), [window(second, second + 1, *accounts, is_last=is_last)])
    return namer.complete(step).window.cgroup_names


def name_of(root, path, pid=1):
    return tuple(names_at(Workloads(str(root)), 0, path, pid=pid)[path])


@pytest.mark.parametrize(
    ("path", "name", "workload"),
    [
        ("/", "/", "/"),
        ("/system.slice/nginx.service", "nginx.service", "nginx.service"),
        (
            "/system.slice/systemd-udevd.service/udev",
            "systemd-udevd.service/udev",
            "systemd-udevd.service",
        ),
        ("/system.slice/pg@15\\x2dmain.service", "pg@15-main.service", "pg@15-main.service"),
        ("/system.slice/run-p42-i43.service", "run-p42-i43.service", "run-*.service"),
        (
            "/a.slice/sshd@3-10.0.0.1:22-10.0.0.2:5.service",
            "sshd@3-10.0.0.1:22-10.0.0.2:5.service",
            "sshd@*.service",
        ),
        ("/user.slice/user-1000.slice/session-12.scope", "session-12.scope", "session-*.scope"),
        (
            f"{MANAGER}/app.slice/app-gnome-vim-77.scope",
            "user@1000/app-gnome-vim-77.scope",
            "user@1000/app-gnome-vim-*.scope",
        ),
        (f"/ci/{UID}/build", f"/ci/{UID}/build", "/ci/*/build"),
        (DOCKER, "docker:3f4e8a1b9c0d", "docker:*"),
        (f"/docker/{ID}/kubepods/pod{UID}", f"docker:3f4e8a1b9c0d/kubepods/pod{UID}", "docker:*"),
        (f"{POD}/crio-{ID}.scope", "k8s:0e760759/3f4e8a1b9c0d", "k8s:*"),
        ("/slurm/uid_7/job_4711/step_0/task_3", "slurm:4711.0/task_3", "slurm:uid-7"),
        ("/slurm_n1/uid_7/job_4711", "slurm:4711", "slurm:uid-7"),
        (f"{STEPD}/job_4711/step_batch/slurm", "slurm:4711.batch/slurm", "slurm:slurmstepd"),
        (f"{STEPD}/sEKNKTV3WPV500/step_0/user/task_0", "slurm:sEKNKTV3WPV500.0/task_0", "slurm:*"),
        (f"/lxc.payload.shop{NGINX}", "lxc:shop/nginx.service", "lxc:shop/nginx.service"),
        (f"/lxc.payload/shop{NGINX}", "lxc:shop/nginx.service", "lxc:shop/nginx.service"),
        (f"/lxc/101/ns{NGINX}", "lxc:101/nginx.service", "lxc:101/nginx.service"),
        ("/lxc/101/ns/openrc.sshd", "lxc:101/openrc.sshd", "lxc:101"),
        ("/lxc.monitor.shop", "lxc:shop/monitor", "lxc:shop"),
        ("/lxc.monitor/101", "lxc:101/monitor", "lxc:101"),
        ("/lxc.payload.shop", "lxc:shop", "lxc:shop"),
        (f"/lxc.payload.ci{DOCKER}", "lxc:ci/docker:3f4e8a1b9c0d", "lxc:ci/docker:*"),
        (
            f"/lxc.payload.a/lxc.payload.b{MANAGER}/run-u7.service",
            "lxc:a/lxc:b/user@1000/run-u7.service",
            "lxc:a/lxc:b/user@1000/run-*.service",
        ),
        (
            f"{MANAGER}/app.slice/run-r1f.scope/lxc.payload.shop/init.scope",
            "user@1000/lxc:shop/init.scope",
            "user@1000/lxc:shop/init.scope",
        ),
        *(
            (f"/machine.slice/{unit}{NGINX}", f"{label}/nginx.service", f"{label}/nginx.service")
            for unit, label in (
                ("systemd-nspawn@my\\x2dweb.service/payload", "machine:my-web"),
                ("machine-web.scope/payload", "machine:web"),
                ("web.scope/payload", "machine:web"),
                ("machine-lxc\\x2d4242\\x2dweb.scope", "lxc:web"),
            )
        ),
        (
            "/machine.slice/machine-qemu\\x2d3\\x2ddb.scope/vcpu0",
            "machine-qemu-3-db.scope/vcpu0",
            "machine-qemu-*-db.scope",
        ),
        (
            "/capsule.slice/capsule@ci.service/app.slice/web.service",
            "capsule@ci/web.service",
            "capsule@ci/web.service",
        ),
        (f"/tenants/a{NGINX}", "/tenants/a/nginx.service", "/tenants/a/nginx.service"),
        (f"{STEPD}/system", "slurmstepd.scope/system", "slurmstepd.scope"),
    ],
)
def test_a_path_alone(tmp_path, path, name, workload):
    assert name_of(tmp_path, path, pid=2**30) == (name, workload)


@pytest.mark.parametrize(
    ("name", "more", "workload"),
    [
        ("redis", {}, "redis"),
        ("my_app", {}, "my_app"),
        ("eager_hopper", {"image": "registry:5000/team/api:1.2@sha256:ab"}, "api"),
        (f"web-{UID}", {}, "web-*"),
        (
            "shop-web-2",
            {"labels": {"com.docker.compose.project": "shop", "com.docker.compose.service": "web"}},
            "shop/web",
        ),
        ("api.1.x3k", {"labels": {"com.docker.swarm.service.name": "api"}}, "api"),
    ],
)
def test_docker_under_both_drivers_and_any_parent(tmp_path, name, more, workload):
    docker(tmp_path, name, **more)
    for path in (DOCKER, f"/docker/{ID}", f"/ecs/task/{ID}"):
        assert name_of(tmp_path, path) == (f"docker:{name}", f"docker:{workload}")


def test_a_store_that_was_moved_is_found_inside_the_root(tmp_path):
    docker(tmp_path, "web", store="/mnt/big")
    put(tmp_path, "/etc/docker/daemon.json", {"data-root": "/data"})
    (tmp_path / "data").symlink_to("/mnt/big")
    assert name_of(tmp_path, DOCKER)[0] == "docker:web"


def test_podman_and_its_monitor(tmp_path):
    rows = [{"id": ID, "names": ["zen_bohr"], "metadata": '{"image-name":"quay.io/a/db:16"}'}]
    put(tmp_path, "/var/lib/containers/storage/overlay-containers/volatile-containers.json", rows)
    for path, below in (
        (f"/machine.slice/libpod-{ID}.scope/container", "/container"),
        (f"/machine.slice/libpod-conmon-{ID}.scope", "/conmon"),
        (f"/libpod_parent/libpod-{ID}", ""),
        (f"/system.slice/db.service/libpod-payload-{ID}", ""),
    ):
        assert name_of(tmp_path, path) == (f"podman:zen_bohr{below}", "podman:db")


@pytest.mark.skipif(os.geteuid(), reason="gives a file to another user")
def test_a_rootless_container_is_named_only_by_its_own_users_file(tmp_path):
    put(tmp_path, "/etc/passwd", "ada:x:1000:1000::/home/ada:/bin/sh\n")
    config = docker(tmp_path, "mine", store="/home/ada/.local/share/docker")
    path = f"{MANAGER}/user.slice/docker-{ID}.scope"
    assert name_of(tmp_path, path)[1] == "user@1000/docker:*"
    os.chown(config, 1000, 1000)
    assert name_of(tmp_path, path)[1] == "user@1000/docker:mine"
    config.write_text(config.read_text() + " " * host_files.MAX_USERS_FILE_BYTES)
    assert name_of(tmp_path, path)[1] == "user@1000/docker:*"


def test_nerdctl(tmp_path):
    bundle = {"annotations": {"nerdctl/name": f"alpine-{ID[:5]}"}}
    put(tmp_path, f"/run/containerd/io.containerd.runtime.v2.task/default/{ID}/config.json", bundle)
    for path in (f"/default/{ID}", f"/system.slice/nerdctl-{ID}.scope"):
        assert name_of(tmp_path, path) == ("containerd:alpine-3f4e8", "containerd:alpine")


@pytest.mark.parametrize(
    "path",
    [
        f"{POD}/cri-containerd-{ID}.scope",
        f"{POD}/crio-{ID}.scope",
        f"/kubepods.slice/kubepods-pod{UID.replace('-', '_')}.slice/docker-{ID}.scope",
        f"/kubelet.slice/kubelet-kubepods.slice/kubelet-{SLICE}/cri-containerd-{ID}.scope",
        f"/system.slice/containerd.service/{SLICE}:cri-containerd:{ID}",
        f"/kubepods/besteffort/pod{UID}/{ID}",
        f"/kubepods/pod{UID}/crio-{ID}",
    ],
)
def test_a_pods_container_under_each_driver_and_runtime(tmp_path, path):
    pod(tmp_path, "web-7d9f8c6b54-x2k4p")
    assert name_of(tmp_path, path) == ("k8s:shop/web-7d9f8c6b54-x2k4p/side-car", "k8s:shop/web")


def test_a_sandbox_and_a_static_pod(tmp_path):
    pod(tmp_path, "db-0", container_id="a" * 64)
    assert name_of(tmp_path, POD) == ("k8s:shop/db-0", "k8s:shop/db")
    sandbox = f"{POD}/cri-containerd-{ID}.scope"
    assert name_of(tmp_path, sandbox) == ("k8s:shop/db-0/3f4e8a1b9c0d", "k8s:shop/db")
    keys = {"io.kubernetes.cri.sandbox-namespace": "shop", "io.kubernetes.cri.sandbox-name": "db-0"}
    bundle = f"/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/{ID}/config.json"
    put(tmp_path, bundle, {"annotations": keys})
    assert name_of(tmp_path, sandbox) == ("k8s:shop/db-0/pause", "k8s:shop/db")
    pod(tmp_path, "etcd-node-1", "b" * 32)
    assert name_of(tmp_path, f"/kubepods/pod{'b' * 32}")[1] == "k8s:shop/etcd-node-1"


@pytest.mark.parametrize(
    ("name", "controller"),
    [
        ("coredns-5d78c9869-bq2vz", "coredns"),
        ("api-v2-7d9f8c6b54-24567", "api-v2"),
        ("kube-proxy-x2k4p", "kube-proxy"),
        ("backup-29013120-x2k4p", "backup"),
        ("train-3-x2k4p", "train"),
        ("postgres-12", "postgres"),
        ("debug-shell", "debug-shell"),
        (f"{'a' * 52}-7d9f8x2k4p", "a" * 52),
        (f"{'a' * 47}-7d9f8c6b5-x2k4p", "a" * 47),
    ],
)
def test_a_pods_controller(name, controller):
    assert controller_of(name) == controller


def test_slurm_v1_names_the_user(tmp_path):
    put(tmp_path, "/etc/passwd", "broken\nada:x:7:7::/home/ada:/bin/sh\n")
    assert name_of(tmp_path, "/slurm/uid_7/job_1/step_0")[1] == "slurm:ada"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start another user's task")
def test_slurm_v2_names_a_user_whose_task_ran_in_one_window_only(tmp_path):
    put(tmp_path, "/etc/passwd", "ada:x:7:7::/home/ada:/bin/sh\n")
    namer, task = Workloads(str(tmp_path)), f"{STEPD}/job_1/step_0/user/task_0"
    for tenth in range(10):
        assert names_at(namer, tenth / 10, task, pid=os.getpid())[task].workload == "slurm:*"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=7) as ada:
        assert names_at(namer, 1, task, pid=ada.pid)[task].workload == "slurm:ada"


@pytest.mark.parametrize(
    "make",
    [
        os.mkfifo,
        os.mkdir,
        lambda file: file.symlink_to(file.name),
        lambda file: file.write_text("[" * 100_000),
        lambda file: file.write_bytes(b'{"Name": "\xff'),
        lambda file: file.write_text('{"Name": ["a"], "Config": 3}'),
        lambda file: file.write_text('{"Name": "big"}' + " " * host_files.MAX_FILE_BYTES),
    ],
)
def test_an_odd_file_leaves_the_id(tmp_path, make):
    (file := docker(tmp_path, "")).unlink()
    make(file)
    assert name_of(tmp_path, DOCKER) == ("docker:3f4e8a1b9c0d", "docker:*")


def test_an_odd_name_is_short_text(tmp_path):
    docker(tmp_path, "\ud800<b>" + "x" * 5000 + "end")
    name, _ = name_of(tmp_path, DOCKER)
    assert name.encode().startswith(b"docker:\\xed\\xa0\\x80<b>")
    assert (len(name), name[-3:]) == (200, "end")


def test_a_file_that_comes_late_is_found_and_one_that_goes_is_not_missed(tmp_path):
    namer = Workloads(str(tmp_path))
    assert names_at(namer, 0, DOCKER)[DOCKER].name == "docker:3f4e8a1b9c0d"
    config = docker(tmp_path, "web")
    assert names_at(namer, 1, DOCKER)[DOCKER].name == "docker:web"
    config.unlink()
    assert names_at(namer, 2, DOCKER)[DOCKER].name == "docker:web"


def test_a_read_that_hangs_holds_up_neither_the_loop_nor_other_names(tmp_path, monkeypatch):
    freed, read, other = threading.Event(), host_files.HostFiles.read, f"/docker/{'a' * 64}"

    def hanging(files, path, owner=None):
        if ID in path:
            freed.wait()
        return read(files, path, owner)

    monkeypatch.undo()  # its own patience is under test
    monkeypatch.setattr(host_files.HostFiles, "read", hanging)
    monkeypatch.setattr(lookups, "STUCK_S", 0.2)
    docker(tmp_path, "slow")
    docker(tmp_path, "quick", "a" * 64)
    namer = Workloads(str(tmp_path))
    assert names_at(namer, 0, DOCKER)[DOCKER].workload == "docker:*"
    assert named_in_the_end(namer, 1, other) == "docker:quick"
    freed.set()
    while not (late := names_at(namer, 2)):
        time.sleep(0.01)
    assert late == {DOCKER: ("docker:slow", "docker:slow")}


def test_a_home_that_hangs_holds_up_only_its_users_names(tmp_path, monkeypatch):
    freed, read = threading.Event(), host_files.HostFiles.read

    def hanging(files, path, owner=None):
        if path.startswith("/home/"):
            freed.wait()
        return read(files, path, owner)

    monkeypatch.undo()  # its own patience is under test
    monkeypatch.setattr(host_files.HostFiles, "read", hanging)
    monkeypatch.setattr(lookups, "STUCK_S", 0.1)
    put(tmp_path, "/etc/passwd", "ada:x:1000:1000::/home/ada:/bin/sh\n")
    docker(tmp_path, "web")
    namer = Workloads(str(tmp_path))
    try:
        for second in range(6):
            names_at(namer, second, f"{MANAGER}/docker-{second:064}.scope")
        assert named_in_the_end(namer, 6, DOCKER) == "docker:web"
    finally:
        freed.set()


@pytest.mark.parametrize(
    ("count", "changes"), [(1500, {"warm_up": True}), (1500, {"is_last": True}), (100, {})]
)
def test_a_crowd_of_new_containers_is_named_in_its_first_window(
    tmp_path, monkeypatch, waits_s, count, changes
):
    monkeypatch.setattr(host_files.HostFiles, "document", lambda *_, **__: {"Name": "/web"})
    accounts = (account(1, cgroup=f"/system.slice/docker-{n:064}.scope") for n in range(count))
    (step,) = steps(setup(), [window(0, 1, *accounts, **changes)])
    names = Workloads(str(tmp_path)).complete(step).window.cgroup_names
    assert [name.workload for name in names.values()] == ["docker:web"] * count
    assert sum(waits_s) >= count * 0.001  # several times what a look-up takes


def test_files_are_read_once_and_a_search_that_fails_ends(tmp_path, monkeypatch):
    read, paths = host_files.HostFiles.read, []
    monkeypatch.setattr(host_files.HostFiles, "read", lambda *a: paths.append(a[1]) or read(*a))
    docker(tmp_path, "web")
    namer = Workloads(str(tmp_path))
    for second in range(0, 400, 4):
        names_at(namer, second, DOCKER, f"/docker/{'a' * 64}")
    counts = [sum(f"/var/lib/docker/containers/{i}" in p for p in paths) for i in (ID, "a" * 64)]
    assert counts == [1, 8]


def test_memory_is_flat_under_churn(tmp_path, monkeypatch):
    monkeypatch.setattr(workloads, "REMEMBERED", 100)
    namer, sizes = Workloads(str(tmp_path)), []
    tracemalloc.start()
    try:
        for second in range(60):
            names_at(namer, second, *(f"/docker/{second:032}{n:032}" for n in range(20)))
            if second in (17, 59):
                gc.collect()
                sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 50_000  # keeping all would add 400,000
