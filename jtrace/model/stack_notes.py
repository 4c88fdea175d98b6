"""What a reader must know to trust sampled stacks."""

from collections import Counter
from collections.abc import Iterator, Sequence

from jtrace.model.stacks import (
    CUT_SHORT,
    JIT,
    KERNEL,
    NOT_SAMPLED,
    PYTHON_PREFIX,
    StackRow,
    unnamed,
)

_NOTABLE_SHARE = 0.1
_NOTABLE_SAMPLES = 20
_NOTABLE_UNSAMPLED_S = 0.05
_MODULES_NAMED = 3
_PYTHON_INTERPRETER = "_PyEval_EvalFrameDefault"

LOSS_NOTES = {
    "stack_samples": "The kernel had no room for some stacks; see (lost). Lower --frequency.",
    "stack_mappings": "Code was mapped too fast to follow, so some frames may be (unknown).",
    "stack_callers": (
        "There were too many different stacks. The rarest have lost their callers, and are under "
        "(rare stacks)."
    ),
}


def _notable(samples_by_module: Counter[str], samples: int) -> tuple[str, str] | None:
    """The share of all samples, and the modules that have most of it."""
    affected = samples_by_module.total()
    if affected < max(_NOTABLE_SAMPLES, _NOTABLE_SHARE * samples):
        return None
    most = samples_by_module.most_common(_MODULES_NAMED)
    modules = [module for module, own in most if own >= _NOTABLE_SHARE * affected] or [most[0][0]]
    return f"{affected / samples:.0%}", ", ".join(modules)


def _lacks_python_names(rows: Sequence[StackRow], samples: int) -> bool:
    in_interpreter = [row for row in rows if row.frames[-1].name == _PYTHON_INTERPRETER]
    is_named = any(f.name.startswith(PYTHON_PREFIX) for row in in_interpreter for f in row.frames)
    modules = Counter({"": sum(row.samples for row in in_interpreter if row.cpu_s is not None)})
    return not is_named and _notable(modules, samples) is not None


def _unsampled_notes(rows: Sequence[StackRow]) -> Iterator[str]:
    cpu_s = sum(row.cpu_s or 0 for row in rows)
    unsampled_s = sum(row.cpu_s or 0 for row in rows if row.frames[0] == NOT_SAMPLED)
    if unsampled_s >= max(_NOTABLE_UNSAMPLED_S, _NOTABLE_SHARE * cpu_s):
        yield (
            f"{unsampled_s / cpu_s:.0%} of the CPU time is in processes or phases that have no "
            "samples. Brief ones need a higher --frequency. A JVM that names its code at exit has "
            "none until then."
        )


def stack_notes(rows: Sequence[StackRow]) -> Iterator[str]:
    cut: Counter[str] = Counter()
    nameless: Counter[str] = Counter()
    samples = 0
    for row in rows:
        if row.cpu_s is None:
            continue
        samples += row.samples
        if row.frames[0] == CUT_SHORT and len(row.frames) > 1:
            cut[row.frames[1].module] += row.samples
        if (leaf := row.frames[-1]).name[:1] == "[" and leaf == unnamed(leaf.module):
            nameless[leaf.module] += row.samples
    yield from _unsampled_notes(rows)
    if found := _notable(cut, samples):
        yield (
            f"Missing frame pointers cut {found[0]} of the stacks short, mostly in {found[1]}, so "
            "callers' figures are too low. Build with -fno-omit-frame-pointer (Rust: "
            "-C force-frame-pointers=yes; Java: -XX:+PreserveFramePointer)."
        )
    if _lacks_python_names(rows, samples):
        yield (
            "Python's own functions are missing from the stacks. They need Python 3.12 or later, "
            "built with frame pointers and run with -X perf."
        )
    if found := _notable(Counter({JIT: nameless.pop(JIT, 0)}), samples):
        yield (
            f"{found[0]} of the samples are in generated code that no perf map names. Run node "
            "with --perf-basic-prof, or java with -XX:+UnlockDiagnosticVMOptions "
            "-XX:+DumpPerfMapAtExit."
        )
    if found := _notable(Counter({KERNEL: nameless.pop(KERNEL, 0)}), samples):
        yield (
            f"{found[0]} of the samples are in kernel code that /proc/kallsyms does not name. It "
            "hides addresses while kernel.kptr_restrict is 2, or without CAP_SYSLOG."
        )
    if found := _notable(nameless, samples):
        yield (
            f"{found[0]} of the samples are in code without symbols, mostly in {found[1]}. Install "
            "its debug symbols, or do not strip it."
        )
