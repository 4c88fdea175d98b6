"""Functions, and whether a return probe on one is safe.

A return probe replaces the return address on the stack. Whatever reads that address, or moves the
stack, then goes astray.
"""

import re

from jtrace.symbols.elf import ElfFile, Symbol

_STT_FUNC = 2
_STT_GNU_IFUNC = 10
_GO_SECTIONS = (b".go.buildinfo", b".gopclntab", b".note.go.buildid")
_UNWINDING_SYMBOLS = (b"__gxx_personality_v0", b"rust_eh_personality", b"__cxa_throw")
_UNWINDING_IMPORT = b"_Unwind_RaiseException"
_ODD_RETURNS = re.compile(
    rb"_*(start|(sig)?setjmp|(sig)?longjmp(_chk)?|vfork|clone3?|(get|set|swap)context"
    rb"|dlm?open|dlv?sym|dl_.*|Unwind_.*|cxa_(re)?throw)|.*\.cold(\.\d+)?"
)


def is_function(symbol: Symbol) -> bool:
    return symbol.kind in (_STT_FUNC, _STT_GNU_IFUNC)


def why_file_is_unsafe(elf: ElfFile, *, assume_nothrow: bool) -> tuple[str, str] | None:
    """The cause and the remedy."""
    if any(elf.section(name) for name in _GO_SECTIONS):
        return (
            "Go moves its stacks, so a return probe would crash it",
            "use --zone-usdt or --tokens",
        )
    if not assume_nothrow and (
        any(map(elf.mentions_symbol, _UNWINDING_SYMBOLS))
        or elf.mentions_symbol(_UNWINDING_IMPORT, dynamic_only=True)
    ):
        return (
            "a C++ exception or a Rust panic that crossed a return probe would crash it",
            "mark the function with JTRACE_ZONE, or pass --assume-nothrow if none can leave it",
        )
    return None


def why_function_is_unsafe(symbol: Symbol) -> tuple[str, str] | None:
    if symbol.kind == _STT_GNU_IFUNC:
        return "it only chooses an implementation, at load", "name the implementation, or a caller"
    if _ODD_RETURNS.fullmatch(symbol.name):
        return "it does not return as functions do, so a return probe is unsafe", "name a caller"
    return None
