"""Reading the host's files off the tracing loop, since any of them may hang."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from jtrace.kernel.signals import start_without_signals
from jtrace.model.window import CgroupName
from jtrace.target.naming.host_files import HostFiles
from jtrace.target.naming.layout import Layout

MAX_WAITING = 10_000
# A look-up that takes this long is left to its thread, and another takes the rest.
STUCK_S = 2.0
_MAX_THREADS = 4


class Question(NamedTuple):
    path: str
    layout: Layout
    pids: Sequence[int]


class Answer(NamedTuple):
    path: str
    name: CgroupName
    is_final: bool


class _Queue:
    """Questions, and the threads that answer them.

    A thread lives only while there are questions. None is joined: a read can hang for good.
    """

    def __init__(self, root: str) -> None:
        self._root = root
        self._questions: deque[Question] = deque()
        self._answers: list[Answer] = []
        self._changed = threading.Condition()
        self._busy_since: dict[threading.Thread, float] = {}
        self._files: HostFiles | None = None

    def _is_working(self) -> bool:
        return any(time.monotonic() - since < STUCK_S for since in self._busy_since.values())

    def _run(self) -> None:
        thread = threading.current_thread()
        while True:
            with self._changed:
                if not self._questions:
                    del self._busy_since[thread]
                    self._files = None
                    self._changed.notify_all()
                    return
                question, files = self._questions.popleft(), self._files
                self._busy_since[thread] = time.monotonic()
            if files is None:
                self._files = files = HostFiles(self._root)
            answer = Answer(question.path, *question.layout.from_files(files, question.pids))
            with self._changed:
                self._answers.append(answer)

    def _start_thread(self) -> None:
        thread = threading.Thread(target=self._run, name="jtrace-names", daemon=True)
        self._busy_since[thread] = time.monotonic()
        try:
            start_without_signals(thread)
        except RuntimeError:  # at the limit of tasks; the next window tries again
            del self._busy_since[thread]

    @property
    def is_idle(self) -> bool:
        with self._changed:
            return not (self._questions or self._busy_since or self._answers)

    def ask(self, question: Question) -> bool:
        with self._changed:
            if has_room := len(self._questions) < MAX_WAITING:
                self._questions.append(question)
                self._files = None  # its indexes may be older than this cgroup
        return has_room

    def start(self) -> None:
        with self._changed:
            if self._questions and not self._is_working() and len(self._busy_since) < _MAX_THREADS:
                self._start_thread()

    def answers(self, wait_s: float) -> list[Answer]:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_working(), wait_s)
            answers, self._answers = self._answers, []
        return answers


class Lookups:
    """A queue for the system's files, and one for each home, which so holds up nobody else."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._queues: dict[int | None, _Queue] = {}

    def ask(self, question: Question) -> bool:
        """Returns whether there was room for it."""
        if (uid := question.layout.home_uid) not in self._queues:
            self._queues[uid] = _Queue(self._root)
        return self._queues[uid].ask(question)

    def answers(self, wait_s: float) -> list[Answer]:
        """Those that are ready within that time, to earlier questions too."""
        deadline, queues = time.monotonic() + wait_s, self._queues.values()
        for queue in queues:
            queue.start()
        answers = [each for queue in queues for each in queue.answers(deadline - time.monotonic())]
        self._queues = {uid: queue for uid, queue in self._queues.items() if not queue.is_idle}
        return answers
