"""A command that is forked now, and runs once the trace is live."""

import errno
import os
import signal
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import NoReturn

from jtrace.errors import LaunchError
from jtrace.kernel.signals import Signal, send_on
from jtrace.kernel.syscalls import pidfd_open
from jtrace.model.settings import Scope
from jtrace.target.hold import Hold
from jtrace.target.inherited import ignored_signals, restore_signals
from jtrace.target.preload import preload_variables
from jtrace.target.protocol import Target
from jtrace.target.running import has_exited
from jtrace.target.user import User

_RESET_BY_SUDO_NOTE = (
    "The command got sudo's environment, not yours, as sudo is no longer among jtrace's parents. "
    "Put sudo directly before jtrace."
)


def find_program(name: str, environment: Mapping[str, str], user: User | None = None) -> str | None:
    """The file that this user's shell would run."""
    folders = [""] if "/" in name else os.get_exec_path(environment)
    paths = (os.path.join(folder, name) for folder in folders)
    with user.acting_on_files() if user else nullcontext():
        for path in paths:
            if os.path.isfile(path) and os.access(path, os.X_OK, effective_ids=True):
                return path
    return None


def _exec_like_a_shell(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    if not command[0]:
        raise FileNotFoundError(errno.ENOENT, "")
    try:
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        script = find_program(command[0], environment)
        if error.errno != errno.ENOEXEC or script is None:
            raise
        with open(script, "rb") as file:
            if b"\0" in file.readline(256):
                raise
        os.execve("/bin/sh", ["sh", script, *command[1:]], environment)


class LaunchedCommand(Target):
    """A command that jtrace starts. `environment` is jtrace's own, as it was given."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        user: User | None = None,
        signal_mask: Iterable[int] = (),
        hold: bool = True,
        hold_every_file: bool = False,
        has_bpf: bool = True,
        token_pattern: str | None = None,
        flushes_tokens: bool = True,
    ) -> None:
        self._command = command
        self._user = user
        self._status: int | None = None
        self.has_begun = False
        environment = user.environment(environment) if user else dict(environment)
        if user and "SUDO_COMMAND" in environment:  # it would be gone from the caller's own
            self.notes += (_RESET_BY_SUDO_NOTE,)
        self.program = find_program(command[0], environment, user)
        if token_pattern is not None:
            self._follow_tokens(token_pattern)
        if hold and flushes_tokens and self.tokens:
            environment |= self.tokens.flushing_variables()
        if hold:
            environment |= self._preload(environment, has_bpf=has_bpf, every_file=hold_every_file)
        self.environment = environment

        go_read, self._go_write = os.pipe()
        self._failure_read, failure_write = os.pipe()
        # Were it ignored, the kernel would throw the exit status away.
        if signal.SIGCHLD in ignored_signals():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self.pid = os.fork()
        if not self.pid:
            try:
                self._wait_and_exec(go_read, environment, signal_mask)
            except OSError as error:
                os.write(failure_write, str(error.errno).encode())
            finally:
                os._exit(125)
        if self.tokens:
            self.tokens.hand_over()
        os.close(go_read)
        os.close(failure_write)
        self._pidfd = self.exit_fd = pidfd_open(self.pid)
        self.scope = Scope("launched", self.pid)

    def _follow_tokens(self, pattern: str) -> None:
        from jtrace.target.token_relay import TokenRelay  # on use, for the sake of start-up

        try:
            self.tokens = TokenRelay(pattern, self._user)
        except OSError as error:
            why = error.strerror
            self.notes += (f"Tokens are not seen, as standard output cannot be followed: {why}.",)

    def _preload(
        self, environment: Mapping[str, str], *, has_bpf: bool, every_file: bool
    ) -> dict[str, str]:
        try:
            variables = preload_variables(environment, self.program)
            self.hold = Hold() if has_bpf else None
        except OSError as error:
            lack = "early markers may be missed" if has_bpf else "markers are not seen"
            self.notes += (f"Programs cannot be reached as they load, so {lack}: {error}.",)
            return {}
        if self.hold:
            return variables | self.hold.variables(every_file=every_file)
        self.open_channel(self._user.uid if self._user else None)
        return variables | self.channel.variables() if self.channel else {}

    def _wait_and_exec(self, go: int, environment: Mapping[str, str], mask: Iterable[int]) -> None:
        os.close(self._go_write)
        if self.tokens:
            self.tokens.become_stdout()
        if self._user:
            self._user.become()
        if os.read(go, 1):  # else the tracer failed or died first
            restore_signals(mask)
            _exec_like_a_shell(self._command, environment)

    def begin(self) -> None:
        self.has_begun = True
        with suppress(BrokenPipeError):  # it has failed or was killed already
            os.write(self._go_write, b"!")
        if failure := os.read(self._failure_read, 16):
            self.wait()
            raise self._launch_error(int(failure))

    def _launch_error(self, code: int) -> LaunchError:
        name = self._command[0]
        if code == errno.ENOENT and self.program:
            return LaunchError(f"cannot run {name!r}", "install the interpreter that it names", 127)
        if code in (errno.ENOENT, errno.ENOTDIR) or not ("/" in name or self.program):
            remedy = "check its spelling, or give its full path"
            return LaunchError(f"command {name!r} not found", remedy, 127)
        remedy = "check that it is an executable file for this machine (chmod +x)"
        if self._user and find_program(name, self.environment):
            remedy = f"it runs as user {self._user.uid}: give that user access, or pass --use-root"
        return LaunchError(f"cannot run {name!r} ({os.strerror(code)})", remedy, 126)

    def has_ended(self) -> bool:
        return has_exited(self._pidfd)

    def send_signal(self, taken: Signal) -> None:
        send_on(self._pidfd, taken)

    def wait(self) -> int:
        """The exit code as a shell gives it: 128 + N for signal N."""
        if self._status is None:
            _, self._status = os.waitpid(self.pid, 0)
        return 128 + self.fatal_signal if self.fatal_signal else os.WEXITSTATUS(self._status)

    def wait_for_output(self) -> None:
        """After `wait`. A signal ends a command's writing, so it ends this wait too."""
        if self.tokens and not self.fatal_signal:
            self.tokens.wait_for_output()

    @property
    def fatal_signal(self) -> int | None:
        """After `wait`, the signal that killed it."""
        return os.WTERMSIG(self._status) if self._status and os.WIFSIGNALED(self._status) else None

    def close(self) -> None:
        for fd in (self._go_write, self._failure_read, self._pidfd):
            os.close(fd)
        if self.hold:
            self.hold.close()
        if self.channel:
            self.channel.close()
        if not self.has_begun:
            self.wait()
        if self.tokens:
            self.tokens.close()
