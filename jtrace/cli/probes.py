"""`jtrace probes`."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from jtrace.cli import options
from jtrace.cli.output import OutputFile, say
from jtrace.model.text import printable

if TYPE_CHECKING:
    from jtrace.workflows.probes import Offer

SUMMARY = "list the USDT probes and functions of a file or a process"
EXAMPLES = """\
examples:
  sudo jtrace probes --pid 4242
  jtrace probes --functions ./app

Two probes make a zone with --zone-usdt, and a function with --zone-func."""

_FUNCTIONS_LISTED_UNASKED = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("path", metavar="PATH", nargs="?", help="a program or a shared library")
    source.add_argument(
        "--pid", type=options.positive_integer, help="all the code that a process has loaded"
    )
    parser.add_argument(
        "--functions",
        action="store_true",
        help=f"list functions even where there are more than {_FUNCTIONS_LISTED_UNASKED}",
    )
    options.add_output_options(parser, "also write the lists as JSON")


def _lines(offer: "Offer", *, all_functions: bool) -> Iterator[str]:
    yield offer.path
    for provider, name, sites in offer.probes:
        yield f"  probe     {provider}:{name}" + (f"  ({sites} sites)" if sites > 1 else "")
    if not offer.probes:
        yield "  no USDT probes"
    if all_functions or len(offer.functions) <= _FUNCTIONS_LISTED_UNASKED:
        yield from (f"  function  {name}" for name in offer.functions)
    else:
        yield f"  {len(offer.functions):,} functions; --functions lists them"
    if offer.functions and offer.refusal:
        yield f"  --zone-func is refused here: {offer.refusal}"


def execute(arguments: argparse.Namespace) -> int:
    import json
    import shutil

    from jtrace.workflows.probes import offer_of_file, offers_of_process

    if arguments.pid:
        offers = offers_of_process(arguments.pid)
    else:
        path = arguments.path
        offers = [offer_of_file(path if os.path.lexists(path) else shutil.which(path) or path)]
    stream = sys.stdout
    if arguments.json is not None:
        files = [o._asdict() | {"probes": [probe._asdict() for probe in o.probes]} for o in offers]
        with closing(OutputFile(arguments.json, options.user_from(arguments))) as output:
            output.write(json.dumps({"files": files}) + "\n")
            stream = sys.stderr if output.is_stdout else stream
    lines = (line for offer in offers for line in _lines(offer, all_functions=arguments.functions))
    say("".join(f"{printable(line)}\n" for line in lines), stream)
    return 0
