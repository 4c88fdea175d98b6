"""Commands that have a daemon do their work, outside the process tree that jtrace follows."""

import os
from collections.abc import Iterable, Sequence

_CONTAINER = (
    "Start the container first (-d), then: sudo jtrace attach --pid "
    "\"$({client} inspect -f '{{{{.State.Pid}}}}' NAME)\", or --cgroup with its cgroup"
)
_UNIT = 'Use: sudo jtrace attach --cgroup "$(systemctl show -P ControlGroup UNIT)"'
_ON_THE_NODE = "On the node, use: sudo jtrace attach --cgroup PATH"

_DAEMON_AND_REMEDY = {
    "docker": ("the Docker daemon", _CONTAINER.format(client="docker")),
    "docker-compose": ("the Docker daemon", _CONTAINER.format(client="docker")),
    "nerdctl": ("containerd", _CONTAINER.format(client="nerdctl")),
    "ctr": ("containerd", _ON_THE_NODE),
    "kubectl": ("Kubernetes", _ON_THE_NODE),
    "srun": ("Slurm", "Put jtrace inside the step: srun jtrace run -- COMMAND"),
    "sbatch": ("Slurm", "Put jtrace in the job's script: srun jtrace run -- COMMAND"),
    "systemd-run": ("systemd", "Use: jtrace run -- systemd-run --scope COMMAND"),
    "systemctl": ("systemd", _UNIT),
    "ssh": ("another machine's sshd", "Trace it there: ssh HOST sudo jtrace run -- COMMAND"),
}


def handoff_notes(command: Sequence[str], process_names: Iterable[str]) -> list[str]:
    names = {os.path.basename(command[0]), *process_names}
    if "--scope" in command:  # systemd-run then runs the command itself
        names.discard("systemd-run")
    return [
        f"`{client}` hands its work to {daemon}, and that work was not counted. {remedy}"
        for client, (daemon, remedy) in _DAEMON_AND_REMEDY.items()
        if client in names
    ]
