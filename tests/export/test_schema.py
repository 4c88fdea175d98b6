import json

import jsonschema_rs
import pytest

from jtrace.export.json_report import render_json
from jtrace.model.meter_join import with_meter_log

from support.meters import watts
from support.reports import full_report
from support.running import checked, trace
from support.schema import published_schema, schema_errors
from support.windows import PACKAGE, account, report_of, setup, window

REPORTS = {
    "measured": full_report,
    "estimated": lambda: full_report(domains=()),
    "energy off": lambda: full_report(domains=(), energy="off"),
    "energy unknown": lambda: full_report(domains=(), energy="measured"),
    "a partial log": lambda: with_meter_log(
        full_report(), "plug.csv", watts((0, 9), (0.5, 9), (1, 9))[0].readings
    ),
    "scaled counters": lambda: report_of(
        setup(PACKAGE, counted_events=("cycles",), unavailable_events=("branches",)),
        window(0, 1, account(cpu_s=1, counters=(5, 2, 1)), joules=9),
    ),
    "empty": lambda: report_of(setup()),
}


def document_of(report):
    return json.loads(render_json(report))


def records_in(value):
    """Objects with fixed keys, as opposed to maps of names."""
    maps = ("counters", "self_counters", "lost", "split_by", "watts", "phases", "gpus")
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(inner, dict) and key not in maps:
            yield inner
        if isinstance(inner, dict | list):
            yield from records_in(inner)


def test_the_schema_is_valid():
    assert published_schema()["$schema"] == "https://json-schema.org/draft/2020-12/schema"
    assert jsonschema_rs.meta.is_valid(published_schema())


@pytest.mark.parametrize("kind", REPORTS)
def test_every_key_that_is_written_is_described(kind):
    document = document_of(REPORTS[kind]())
    assert schema_errors(document) == schema_errors(document, strict=False) == []
    checked(document)


def test_any_record_may_gain_a_key_but_the_strict_variant_notices():
    document = document_of(full_report())
    records = [document, *records_in(document)]
    assert len(records) > 30
    for record in records:
        record["later"] = 1
        assert not schema_errors(document, strict=False)
        assert schema_errors(document), record
        del record["later"]


def test_every_value_has_its_type():
    document = document_of(full_report())
    for record in (document, *records_in(document)):
        for key, value in record.items():
            record[key] = 1 if isinstance(value, str) else [None]
            assert schema_errors(document, strict=False), key
            record[key] = value


@pytest.mark.usefixtures("kernel")
def test_a_real_report_with_a_meter_and_carbon():
    options = ["--meter-command", "echo 40", "--meter-interval", "0.05", "--carbon", "400"]
    report = trace("sleep", "0.3", options=options)
    assert "co2e_g" in report["total"]
    assert any(key.startswith("meter:") for key in report["history"][0]["watts"])
