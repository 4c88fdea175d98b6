"""Opening two files to compare, and putting them on one footing."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any

from jtrace.errors import JtraceError, UsageError
from jtrace.export.json_reader import read_report
from jtrace.export.runs_json import read_runs
from jtrace.export.suite_reader import parse_statistics, read_build
from jtrace.model.compare.builds import (
    Build,
    build_side,
    passed_names,
    under_names_of,
    with_sampled_runs,
)
from jtrace.model.compare.one_idle import depends_on_idle, moved_to_idle, surest_idle_w
from jtrace.model.compare.rows import Pair
from jtrace.model.compare.samples import Side, side_of
from jtrace.model.text import decode_path
from jtrace.store.recording.reader import Recording, is_database
from jtrace.store.suite.stats import FILE_NAMES
from jtrace.workflows.recorded_samples import recorded_side
from jtrace.workflows.stored_report import MAX_REPORT_BYTES, read_file

_Changes = Mapping[str, Any]


def _split_name(text: str) -> tuple[str, str | None]:
    """FILE or FILE:NAME, where either part may have colons of its own."""
    cuts = [index for index, letter in enumerate(text) if letter == ":"]
    if os.path.exists(text) or not cuts:
        return text, None
    cut = next((index for index in reversed(cuts) if os.path.isfile(text[:index])), cuts[-1])
    return text[:cut], text[cut + 1 :]


def _refuse_suite_folder(path: str, name: str | None) -> None:
    for file in (os.path.join(path, each) for each in FILE_NAMES.values()):
        if os.path.isfile(file):
            raise UsageError(f"{path!r} is a suite's folder", f"write {file}:{name or 'BUILD'}")


class _Source:
    """A recording, a report, or one build of a suite."""

    def __init__(self, text: str, cleanup: ExitStack) -> None:
        self.label = decode_path(text)
        self.recording: Recording | None = None
        self.build: Build | None = None
        self._side: Side | None = None
        path, name = _split_name(text)
        _refuse_suite_folder(path, name)
        self._path = path
        if name is None and is_database(path):
            self.recording = cleanup.enter_context(closing(Recording(path)))
            return
        data = read_file(path, MAX_REPORT_BYTES, "make it with fewer runs")
        if (builds := parse_statistics(data, path)) is not None:
            self.build = read_build(builds, name, path)
        elif name is not None:
            raise JtraceError(
                f"{path!r} is not a suite's statistics, or is damaged, so it has no build {name!r}",
                "leave the name out, or give a file that `jtrace suite` wrote",
            )
        else:
            stored = read_report(data, path)
            self._side = side_of(stored.report, self.label, read_runs(stored.document, path))

    @property
    def is_open_ended(self) -> bool:
        if self.recording:
            return self.recording.header.setup.target_kind != "launched"
        return bool(self._side and self._side.is_open_ended)

    def _sampled_runs(
        self, build: Build, executables: set[str], changes: _Changes
    ) -> dict[str, Side]:
        """Of all those executables, or of none: a part would read as a change."""
        folder, own_name = os.path.split(self._path)
        paths = {
            name: os.path.join(folder, os.path.basename(build[name].recording or ""))
            for name in sorted(executables)
        }
        # Beside a copy that was put aside lie the recordings of a later suite.
        if own_name not in FILE_NAMES.values() or not all(map(os.path.isfile, paths.values())):
            return {}
        sampled = {}
        for name, path in paths.items():
            with closing(Recording(path)) as recording:
                sampled[name] = recorded_side(recording, changes, name, in_blocks=False)
        return sampled

    def side(self, changes: _Changes, executables: set[str], *, as_rates: bool) -> Side:
        if self.recording:
            return recorded_side(self.recording, changes, self.label, in_blocks=as_rates)
        if self.build:
            side = build_side(self.build, self.label, executables)
            return with_sampled_runs(side, self._sampled_runs(self.build, executables, changes))
        assert self._side
        terms, idle_w = self._side.energy, changes.get("idle_w")
        if terms and depends_on_idle(terms) and idle_w is not None:
            return moved_to_idle(self._side, idle_w)
        return self._side


def _shared_executables(sources: list[_Source]) -> set[str]:
    passed = [passed_names(source.build) for source in sources if source.build is not None]
    shared = set.intersection(*passed) if passed else set()
    if passed and not shared:
        raise JtraceError(
            f"no executable passed in both {sources[0].label!r} and {sources[1].label!r}",
            "give two builds whose executables have the same names",
        )
    return shared


def _common_idle_w(sources: list[_Source], pair: Pair) -> float | None:
    """None where there is no need for one, or no sense in it."""
    a, b = pair.a.energy, pair.b.energy
    if not (a and b and pair.has_one_energy_basis and depends_on_idle(a)):
        return None
    if len({host and (host.cpu_model, host.cpus) for host in (pair.a.host, pair.b.host)}) > 1:
        return None
    # A recording can take any figure exactly, and a report only its own.
    fixed = [t for source, t in zip(sources, (a, b), strict=True) if not source.recording]
    idle_w = surest_idle_w(fixed)
    return surest_idle_w((a, b)) if idle_w is None else idle_w


def stored_pair(text_a: str, text_b: str, changes: _Changes, as_rates: bool | None) -> Pair:
    """`changes` are by the names of `SplitOptions`."""
    with ExitStack() as cleanup:
        sources = [_Source(text, cleanup) for text in (text_a, text_b)]
        executables, fixed = _shared_executables(sources), sorted(changes.keys() - {"idle_w"})
        if fixed and not all(source.recording for source in sources):
            raise UsageError(f"--{fixed[0]} applies to recordings", "make them with -o FILE.jtrace")
        if "idle_w" in changes and any(source.build for source in sources):
            raise UsageError(
                "--idle-watts cannot change a suite's statistics", "give it to `jtrace suite`"
            )
        is_chosen = as_rates is not None
        if as_rates is None:
            as_rates = any(source.is_open_ended for source in sources)

        def pair_under(changes: _Changes, as_rates: bool) -> Pair:
            a, b = (source.side(changes, executables, as_rates=as_rates) for source in sources)
            if a.parts and not b.parts:
                a = under_names_of(b, a)
            elif b.parts and not a.parts:
                b = under_names_of(a, b)
            return Pair(a, b, as_rates)

        pair = pair_under(changes, as_rates)
        if not (is_chosen or as_rates) and (pair.a.has_gaps or pair.b.has_gaps):
            pair = pair_under(changes, as_rates=True)  # its totals would pass for a gain
        if "idle_w" not in changes and (idle_w := _common_idle_w(sources, pair)) is not None:
            pair = pair_under({**changes, "idle_w": idle_w}, pair.as_rates)
    return pair
