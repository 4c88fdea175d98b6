"""The signals that end a trace which has no command to hand them to."""

import signal

from jtrace.kernel.outlets import note_termination
from jtrace.kernel.signals import SignalFile


def stopping_signals() -> set[int]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return {signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])}


class StopOnSignal(SignalFile):
    def __init__(self) -> None:
        super().__init__(stopping_signals())

    def should_stop(self) -> bool:
        taken = self.take()
        if any(each.number == signal.SIGTERM for each in taken):
            note_termination()
        return bool(taken)
