"""Choosing the CPU energy sensor, and the figures by which its energy is split or estimated."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from jtrace.errors import JtraceError
from jtrace.kernel import topology
from jtrace.kernel.topology import Cpu
from jtrace.model.calibration import Calibration, Hardware
from jtrace.model.estimate import PowerModel
from jtrace.model.settings import Settings, Setup, SplitOptions, SplitRules
from jtrace.sensors.cpu_energy import open_cpu_sensor
from jtrace.sensors.protocol import EnergySensor
from jtrace.target.user import invoking_user

_PROFILE_NOTES = ("The profile ", "The stored calibration ", "The calibration in ")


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


def _with_profile(
    setup: Setup, path: str, calibration: Calibration | None, notes: list[str]
) -> Setup:
    if calibration:
        rules = setup.split._replace(
            calibration_path=path,
            idle_w=calibration.idle_w,
            smt_weight=calibration.smt_weight or setup.split.smt_weight,
            core_weights=calibration.core_weights or setup.split.core_weights,
        )
        setup = setup._replace(power_model=calibration.power_model(), split=rules)
    return setup._replace(notes=(*setup.notes, *notes))


def _plain_rules(
    options: SplitOptions, capacities: Mapping[str, float], model: PowerModel
) -> SplitRules:
    return SplitRules(
        options, core_weights=capacities, core_capacities=capacities, plain_model=model
    )


def with_split_rules(
    setup: Setup, settings: Settings, cpus: Sequence[Cpu], cpuinfo: Mapping[str, str]
) -> Setup:
    options, capacities = settings.split, topology.core_capacities(settings.sysfs, cpus)
    setup = setup._replace(split=_plain_rules(options, capacities, setup.power_model))
    if cpuinfo.get("vendor_id") == "AuthenticAMD" and any(
        d.name.endswith("/core") for d in setup.domains
    ):
        setup = setup._replace(
            notes=(*setup.notes, "On AMD, the core domain covers one core only.")
        )
    if settings.energy == "off" or options.calibration == "":
        return setup
    path = options.calibration or stored_profile_path()
    find = _named_profile if options.calibration else _stored_profile
    return _with_profile(setup, path, *find(path, hardware_of(setup)))


def with_other_split(setup: Setup, changes: Mapping[str, Any]) -> Setup:
    """For a recording. The changes are by the names of `SplitOptions`."""
    rules, path = setup.split, changes.get("calibration")
    if path is None:
        return setup._replace(split=rules._replace(options=rules.options._replace(**changes)))
    model = rules.plain_model or setup.power_model
    capacities, options = rules.core_capacities, rules.options._replace(idle_w=None)
    setup = setup._replace(
        power_model=model,
        split=_plain_rules(options._replace(**changes), capacities, model),
        notes=tuple(note for note in setup.notes if not note.startswith(_PROFILE_NOTES)),
    )
    return _with_profile(setup, path, *_named_profile(path, hardware_of(setup))) if path else setup
