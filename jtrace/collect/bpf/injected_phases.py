"""Telling the ledger of the phases that a command prints as tokens."""

import os
import threading
import time
from collections import Counter
from contextlib import suppress

from jtrace.collect.bpf.ledger import Ledger
from jtrace.collect.bpf.names import PhaseNames
from jtrace.ebpf.records import Injection, ReservedPhase
from jtrace.target.token_relay import URGENT_NICENESS, TokenRelay

_LAUNCHED_COMMAND = 0
_LAST_TOKENS_WAIT_S = 2.0
_LATE_TOKEN_NS = 100_000_000


class TokenInjector:
    """A thread of its own, as work that is charged before its token arrives stays where it is."""

    def __init__(self, ledger: Ledger, names: PhaseNames, relay: TokenRelay) -> None:
        self._ledger = ledger
        self._names = names
        self._relay = relay
        self._lost: Counter[str] = Counter()
        self._reported: Counter[str] = Counter()
        self._late_tokens = 0
        self._thread = threading.Thread(target=self._run, name="jtrace-tokens", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        with suppress(PermissionError):
            os.nice(URGENT_NICENESS)  # on Linux, for this thread alone
        time_ns = 0
        for read_ns, name in self._relay.tokens():
            self._late_tokens += time.monotonic_ns() - read_ns > _LATE_TOKEN_NS
            time_ns = max(read_ns, time_ns + 1)  # tokens that came together keep their order
            phase = self._names.id_for(name.encode(errors="surrogateescape"))
            if phase == ReservedPhase.PHASE_OTHER:
                self._lost["phase_names"] += 1
            self._ledger.inject_phase(Injection.INJECT_TOKEN, _LAUNCHED_COMMAND, phase, time_ns)

    def finish(self, end_ns: int) -> list[str]:
        """Waits for what the command has written. Returns notes."""
        self._relay.ask_for_last_tokens()
        self._thread.join(_LAST_TOKENS_WAIT_S)
        self.close()
        self._lost["tokens"] = self._relay.dropped
        late = (
            f"{self._late_tokens} of the tokens were taken late, as jtrace was stopped or busy, so "
            "some work of their phases is counted in earlier ones."
        )
        return [*self._relay.notes(end_ns), *[late] * bool(self._late_tokens)]

    def take_losses(self) -> Counter[str]:
        lost = self._lost.copy()
        new, self._reported = lost - self._reported, lost
        return new

    def close(self) -> None:
        self._relay.stop_listening()
        self._thread.join()
