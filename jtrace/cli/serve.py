"""`jtrace serve`."""

import argparse
import re
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from jtrace.cli import options
from jtrace.errors import JtraceError, UsageError
from jtrace.model.settings import MAX_INTERVAL_S, Settings
from jtrace.model.totals.limits import MIN_REFRESH_S, Limits

if TYPE_CHECKING:
    from jtrace.workflows.serve.log import Log
    from jtrace.workflows.serve.pusher import Pusher

SUMMARY = "export energy and CPU time by cgroup and phase, to Prometheus or over OTLP"
EXAMPLES = """\
examples:
  sudo jtrace serve
  sudo jtrace serve --listen 0.0.0.0:9753 --max-cgroups 5000
  sudo jtrace serve --otlp http://localhost:4318

It answers at /metrics and /healthz, with no authentication, until Ctrl-C or SIGTERM."""

_DEFAULT_ADDRESS = "127.0.0.1:9753"
_OTLP_INTERVAL_S = 15.0
_GRACE_S = 10.0


def _address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([^\[\]\s]+)\]|([^:\[\]\s]*)):([0-9]{1,5})", text)
    if not found or int(found[3]) > 65_535:
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT, such as {_DEFAULT_ADDRESS}")
    if not (host := found[1] or found[2]):
        raise argparse.ArgumentTypeError(
            f"{text!r} has no host: 127.0.0.1 is for this machine, and 0.0.0.0 for the network"
        )
    return host, int(found[3])


def _otlp_url(text: str) -> str:
    from urllib.parse import urlsplit

    try:
        url = urlsplit(text)
        is_sound = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_sound = False
    if not is_sound:  # it may hold credentials, so it is not shown
        raise argparse.ArgumentTypeError("needs an OTLP/HTTP URL, such as http://localhost:4318")
    return text if url.path.strip("/") else url._replace(path="/v1/metrics").geturl()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group, limits = parser.add_argument_group("exporting"), Limits()
    group.add_argument(
        "--listen",
        metavar="HOST:PORT",
        type=_address,
        default=_DEFAULT_ADDRESS,
        help="port 0 takes a free one (default: %(default)s)",
    )
    for name, default in (("cgroups", limits.cgroups), ("phases", limits.phases)):
        group.add_argument(
            f"--max-{name}",
            metavar="N",
            type=options.positive_integer,
            default=default,
            help=f"further {name} are listed under (other) (default: %(default)s)",
        )
    seconds = options.seconds_between(MIN_REFRESH_S, MAX_INTERVAL_S)
    group.add_argument(
        "--series-lifetime",
        metavar="SECONDS",
        type=seconds,
        default=limits.lifetime_s,
        help="how long a removed cgroup's series outlast its last work (default: %(default)s)",
    )
    group.add_argument(
        "--otlp", metavar="URL", type=_otlp_url, help="also push to this OTLP/HTTP receiver"
    )
    group.add_argument(
        "--otlp-interval",
        metavar="SECONDS",
        type=seconds,
        help=f"time between pushes (default: {_OTLP_INTERVAL_S:g})",
    )
    options.add_options_without_reports(parser)


def _settings_from(arguments: argparse.Namespace) -> Settings:
    settings = options.settings_from(arguments)
    notes = list(settings.notes)
    if settings.interval_s < MIN_REFRESH_S:
        notes.append("The interval is raised to 1 s, as finer energy is a side channel.")
    if settings.stacks or settings.zones or settings.usdt_zones or settings.function_zones:
        notes.append("Stacks and zones are not exported, so their settings have no effect.")
    if settings.split.carbon_g_per_kwh is not None:
        notes.append("Carbon is not exported: multiply the joules in a query.")
    return settings._replace(
        interval_s=max(settings.interval_s, MIN_REFRESH_S),
        stacks=None,
        zones=False,
        usdt_zones=(),
        function_zones=(),
        notes=tuple(notes),
    )


def _limits_from(arguments: argparse.Namespace, settings: Settings) -> Limits:
    if arguments.otlp_interval and not arguments.otlp:
        raise UsageError("--otlp-interval has nowhere to push to", "add --otlp URL")
    push_interval_s = (arguments.otlp_interval or _OTLP_INTERVAL_S) if arguments.otlp else 0
    if arguments.series_lifetime < (longest_wait_s := settings.interval_s + push_interval_s):
        raise UsageError(
            "a cgroup's series could end before it is exported",
            f"give a --series-lifetime of at least {longest_wait_s:g}, or shorter intervals",
        )
    return Limits(arguments.max_cgroups, arguments.max_phases, arguments.series_lifetime)


def _pusher_from(arguments: argparse.Namespace, log: "Log") -> "Pusher":
    try:
        from jtrace.workflows.serve.pusher import Pusher
    except ImportError as error:
        raise JtraceError(
            f"--otlp needs OpenTelemetry's SDK ({error})",
            "install jtrace with its otlp extra: pip install '.[otlp]' in its folder",
        ) from error
    return Pusher(arguments.otlp, arguments.otlp_interval or _OTLP_INTERVAL_S, log.tell)


def execute(arguments: argparse.Namespace) -> int:
    from jtrace.target.protocol import Target
    from jtrace.tracer import Tracer
    from jtrace.workflows.serve.endpoint import Endpoint, listen_on
    from jtrace.workflows.serve.log import Log
    from jtrace.workflows.serve.service import Service
    from jtrace.workflows.signals import StopOnSignal

    settings = _settings_from(arguments)
    limits = _limits_from(arguments, settings)
    with ExitStack() as stack:
        signals = stack.enter_context(closing(StopOnSignal()))  # before any thread starts
        log, pusher = stack.enter_context(closing(Log(2))), None
        if arguments.otlp:
            pusher = stack.enter_context(closing(_pusher_from(arguments, log)))
        listener = stack.enter_context(listen_on(*arguments.listen))
        tracer = stack.enter_context(closing(Tracer(settings, Target())))
        endpoint = stack.enter_context(closing(Endpoint(listener, settings.interval_s + _GRACE_S)))
        Service(endpoint, pusher, log).run(tracer, limits, signals)
    return 0
