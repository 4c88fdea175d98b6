"""Failures that reach the user as one line: the cause, then the remedy."""


class JtraceError(Exception):
    """Any failure of jtrace's. It has a `cause` and a `remedy`."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}; {remedy}")
        self.cause = cause
        self.remedy = remedy

    def __reduce__(self) -> tuple[object, ...]:
        """So that it can come back from another process, whatever its subclass's arguments."""
        return type(self).__new__, (type(self), *self.args), self.__dict__


class UsageError(JtraceError):
    """The request itself is wrong, on any machine."""


class NoBpfError(JtraceError):
    """BPF cannot be used here, so `--backend auto` goes on without it."""


class LaunchError(JtraceError):
    """The command could not be started. `exit_code` is what a shell would give."""

    def __init__(self, cause: str, remedy: str, exit_code: int) -> None:
        super().__init__(cause, remedy)
        self.exit_code = exit_code
