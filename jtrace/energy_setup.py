"""Choosing the CPU energy sensor, and the figures by which its energy is split or estimated."""

import os
from collections.abc import Mapping, Sequence

from jtrace.errors import JtraceError
from jtrace.kernel import topology
from jtrace.kernel.topology import Cpu
from jtrace.model.calibration import Calibration, Hardware
from jtrace.model.settings import Settings, Setup, SplitRules
from jtrace.sensors.cpu_energy import open_cpu_sensor
from jtrace.sensors.protocol import EnergySensor
from jtrace.target.user import invoking_user


def open_sensor(settings: Settings) -> EnergySensor | None:
    if settings.energy == "off":
        return None
    try:
        return open_cpu_sensor(settings.sysfs)
    except JtraceError as error:
        if settings.energy == "measured":
            cause = f"--energy measured needs a sensor, and {error.cause}"
            raise JtraceError(
                cause, f"{error.remedy}, or accept an estimate with --energy auto"
            ) from error
        return None


def hardware_of(setup: Setup) -> Hardware:
    domains = tuple(domain.name for domain in setup.domains if domain.counted)
    return Hardware(setup.host.cpu_model, setup.host.cpus, setup.host.packages, domains)


def stored_profile_path() -> str:
    """Under sudo, the invoking user's."""
    state = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state):
        user = invoking_user(os.environ)
        home = user.variables.get("HOME") if user else None
        state = os.path.join(home or os.path.expanduser("~"), ".local", "state")
    return os.path.join(state, "jtrace", "calibration.json")


def _load(path: str) -> Calibration:
    from jtrace.store.calibration import load  # on use: it brings in json

    return load(path)


def _fits(calibration: Calibration, hardware: Hardware) -> bool:
    theirs = calibration.hardware
    if hardware.domains:
        return theirs._replace(domains=()) == hardware._replace(domains=()) and set(
            theirs.domains
        ) == set(hardware.domains)
    # A VM has fewer CPUs than its host, and no sensor.
    return hardware.cpu_model is not None and hardware.cpu_model == theirs.cpu_model


def _named_profile(path: str, hardware: Hardware) -> tuple[Calibration, list[str]]:
    calibration = _load(path)
    if hardware.domains and set(hardware.domains) != set(calibration.hardware.domains):
        raise JtraceError(
            f"the profile {path!r} is for {', '.join(calibration.hardware.domains)}, and this "
            f"machine has {', '.join(hardware.domains)}",
            "run `jtrace calibrate` here",
        )
    if _fits(calibration, hardware):
        return calibration, []
    theirs = calibration.hardware
    return calibration, [
        f"The profile is from other hardware: {theirs.cpus} CPUs, {theirs.cpu_model}."
    ]


def _stored_profile(path: str, hardware: Hardware) -> tuple[Calibration | None, list[str]]:
    if not os.path.lexists(path):
        return None, []
    try:
        calibration = _load(path)
    except JtraceError as error:
        return None, [f"The stored calibration is not used: {error}."]
    if _fits(calibration, hardware):
        return calibration, []
    return None, [f"The calibration in {path} is for other hardware, and is not used."]


def with_split_rules(
    setup: Setup, settings: Settings, cpus: Sequence[Cpu], cpuinfo: Mapping[str, str]
) -> Setup:
    options = settings.split
    rules = SplitRules(options, core_weights=topology.core_capacities(settings.sysfs, cpus))
    if cpuinfo.get("vendor_id") == "AuthenticAMD" and any(
        d.name.endswith("/core") for d in setup.domains
    ):
        setup = setup._replace(
            notes=(*setup.notes, "On AMD, the core domain covers one core only.")
        )
    if settings.energy == "off" or options.calibration == "":
        return setup._replace(split=rules)
    path = options.calibration or stored_profile_path()
    find = _named_profile if options.calibration else _stored_profile
    calibration, notes = find(path, hardware_of(setup))
    if calibration:
        setup = setup._replace(power_model=calibration.power_model())
        rules = rules._replace(
            calibration_path=path,
            idle_w=calibration.idle_w,
            smt_weight=calibration.smt_weight or rules.smt_weight,
            core_weights=calibration.core_weights or rules.core_weights,
        )
    return setup._replace(split=rules, notes=(*setup.notes, *notes))
