import pytest

from jtrace.errors import JtraceError
from jtrace.sensors.meter_log import reader
from jtrace.sensors.meter_log.cells import LogOptions

from support.windows import SECOND

# 2024-02-01T13:00:00Z
START_S = 1_706_792_400


def read(text, around_s=START_S, **options):
    trace_ns = range(around_s * SECOND, (around_s + 2) * SECOND)
    data = text if isinstance(text, bytes) else text.encode()
    readings = reader.read_meter_log(data, LogOptions(**options), trace_ns)
    return [((t - START_S * SECOND) / SECOND, uw and uw / 1e6) for t, uw, _ in readings]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("time,watts\n1706792400,40.5\n1706792401,1200\n", {}),
        ("1706792400000 40.5\n1706792401000   1200", {}),
        (
            "\ufeffPlug, hall\r\n\r\nZeit;Leistung\r\n1706792400,0;40,5\r\n1706792401,0;1.200\r\n",
            {},
        ),
        (
            "Start;2024-02-01 13:00:00\nt;U [V];P [kW]\n1706792400;230;0,0405\n1706792401;231;1,2",
            {},
        ),
        ("t\tU\tP\ns\tV\tmW\n1706792401\t230\t1200000\n1706792400\t230\t40500\nTotal\t\t7", {}),
        ('t,power,power factor\n1706792400,"40,5 W",1\n1706792401,"1 200 W",1', {}),
        ("t,W\n1706792400,40\n1706792400,41\nt,W\n1706792401,1200\n17067", {}),
        ("t,W\n2024-02-01T13:00:00Z,40.5\n2024-02-01 14:00:01.000+01:00,1200", {}),
        ("Time (UTC),W\n2024-02-01 13:00:00,40.5\n20240201T130001,1200", {}),
        ("t,W\n2024-02-01 15:00:00,40.5\n2024-02-01 15:00:01,1200", {"timezone": "UTC+02:00"}),
        (
            "Datum;Zeit;W\n01.02.2024;14:00:00;40,5\n01.02.2024;14:00:01;1200",
            {"timezone": "Europe/Berlin"},
        ),
        (
            "t,W\n2/1/24 1:00 PM,40.5\n02/01/2024 1:00:01 pm,1200",
            {"timezone": "UTC", "date_order": "mdy"},
        ),
        ('t,W\n1 Feb 2024 13:00:00 GMT,40.5\n"Feb 1, 2024 13:00:01 UTC",1200', {}),
        ("t,a,b\n1706792400,1,405\n1706792401,2,12000", {"field": "B", "scale": 0.1}),
        (
            "a,b,W\n1706790000,1706792390,40.5\n1706790001,1706792391,1200",
            {"time_field": "2", "clock_offset_s": 10},
        ),
    ],
)
def test_logs_as_people_save_them(text, options):
    assert read(text, **options) == [(0, 40.5), (1, 1200)]


def test_a_cell_with_no_reading_is_unknown():
    text = "t,W\n1706792400,\n1706792401,5\n1706792402,N/A\n1706792403,0\n1706792404,-1"
    assert read(text) == [(0, None), (1, 5), (2, None), (3, 0), (4, None)]


def test_three_decimals_or_thousands():
    text = "t;W\n1706792400;1.234\n1706792401;987"
    assert read(text, decimal="point")[0] == (0, 1.234)
    assert read(text, decimal="comma")[0] == (0, 1234)
    assert read("t,W\n1706792400,1.234\n1706792401,2.345")[0] == (0, 1.234)
    assert read("t;V;W\n1706792400;230,1;1,234\n1706792401;230,2;2,345")[0] == (0, 1.234)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("t;W\n1706792400;1.234\n1706792401;987", "'1.234' on line 2 .*--meter-decimal"),
        ("t,W\n2024-02-01 13:00:00,1\n2024-02-01 13:00:01,1", "line 2 .*--meter-timezone"),
        ("t,W\n2024-02-01 13:00:00 CST,1\n2024-02-01 13:00:01 CST,1", "--meter-timezone"),
        (
            "t,W\n01/02/2024 13:00Z,1\n01/02/2024 13:01Z,1",
            "'01/02/2024 13:00Z'.*--meter-date-order",
        ),
        ("t,power 1,power 2\n1706792400,1,2", "'power 1', 'power 2'.*--meter-field"),
        ("1706792400,230,5\n1706792401,230,5", "columns 2, 3.*--meter-field"),
        ("t,Energy (kWh)\n1706792400,1\n1706792401,2", "no column is headed as watts"),
        ("t,power (Wh)\n1706792400,1\n1706792401,2", "no column is headed as watts"),
        ("from,to,W\n1706792400,1706792401,1", "'from', 'to'.*--meter-time-field"),
        ("t,W\n1706792400,40,5\n1706792401,41,5", "line 2 has more cells"),
        ("t,W\n1706792400,40.5\n1706792401,4O.5", "'4O.5' on line 3"),
        ("t;W\n1706792400;40.5\n1706792401;40,5", "'40,5' on line 3"),
        ("t,W\n2024-02-01 13:00Z,1\n2024-02-31 13:00Z,1", "line 3 is not a date"),
        ("t,W\n13:00:00,1\n13:00:01,1", "a date with a time"),
        ("t,W\n1706792400,1", "fewer than two"),
        ("", "a date with a time"),
        ("t,W\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_what_is_unclear_is_named_with_its_remedy(text, words):
    with pytest.raises(JtraceError, match=words):
        read(text)


def test_the_hour_that_the_clocks_repeat_matters_only_during_the_trace():
    text = "t,W\n2024-10-27 02:30:00,1\n2024-10-27 02:30:01,1"
    assert len(read(text, timezone="Europe/Berlin")) == 2
    with pytest.raises(JtraceError, match="clocks changed"):
        read(text, around_s=1_729_992_600, timezone="Europe/Berlin")


def test_rows_are_bounded(monkeypatch):
    monkeypatch.setattr(reader, "MAX_ROWS", 3)
    with pytest.raises(JtraceError, match="over 3 rows"):
        read("1706792400,1\n" * 5)


def test_a_unit_that_is_run_into_the_heading():
    assert read("time,powerKW\n1706792400,0.1\n1706792401,0.2") == [(0, 100), (1, 200)]


def test_a_log_of_several_devices_is_refused():
    rows = "".join(f"{START_S + t},pc,100\n{START_S + t}.1,fridge,10\n" for t in range(3))
    with pytest.raises(JtraceError, match="'fridge' and 'pc'"):
        read("time,device,watts\n" + rows)
    assert len(read("time,device,watts\n" + rows.replace("fridge", "pc"))) == 6
