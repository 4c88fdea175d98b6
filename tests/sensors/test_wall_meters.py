import base64
import os
import sys
import time
from contextlib import closing, contextmanager

import pytest

from jtrace import Activity
from jtrace.model.meters import Meter, WallMeter
from jtrace.sensors import meter_command, meter_http
from jtrace.sensors.meter_text import LineReader, NoWattsError, power_uw
from jtrace.sensors.sampling import Sampler, Track
from jtrace.sensors.wall_meter import open_wall_meter

from support.meters import reply, smart_plug
from support.running import wait_until


@pytest.mark.parametrize(
    ("text", "field", "expected_w"),
    [
        ("42", None, 42),
        (" 42.5 W\r", None, 42.5),
        ("42,5", None, 42.5),
        ("Power: 1500mW", None, 1.5),
        ("\x1b[0;39m1.2e2\x1b[0m", None, 120),
        ("230.1;0,5;115,25", "3", 115.25),
        ("#d,-,18,1234,2301;", "4", 1234),
        ("230.1V 0.5A 115W", "3", 115),
        ("Instantaneous power reading:   220 Watts", "Instantaneous power reading", 220),
        ("U=230 P=0.1kW PF=0.9", "P", 100),
        ('{"meters": [{"power": 7}]}', "meters.0.power", 7),
        ('{"switch:0": {"a.b": "8.5"}}', "switch:0.a.b", 8.5),
        ("[5, 6]", "1", 6),
    ],
)
def test_watts_are_found(text, field, expected_w):
    assert power_uw(text, WallMeter("command", "", field)) == expected_w * 1e6


@pytest.mark.parametrize(
    ("text", "field", "words"),
    [
        ("230.1 0.5 115", None, "--meter-field"),
        ("Error 404", None, "--meter-field"),
        ("12 Wh", None, "--meter-field"),
        ("E=12 Wh", "E", "--meter-field"),
        ("nan", None, "--meter-field"),
        ("1,234", None, "two ways"),
        ("-3", None, "outside"),
        ("1e999", None, "outside"),
        ('{"p": NaN}', "p", "outside"),
        ('{"p": true}', "p", "no number"),
        ('{"ENERGY": {"Power": 5}}', None, "perhaps ENERGY.Power"),
        ('{"p": 1', "p", "not valid"),
        pytest.param("[" * 50_000, "p", "not valid", id="deep"),
    ],
)
def test_what_is_unclear_is_refused(text, field, words):
    with pytest.raises(NoWattsError, match=words):
        power_uw(text, WallMeter("command", "", field))


@contextmanager
def sampling(*wanted, **options):
    with closing(Sampler(open_wall_meter(WallMeter(*wanted, **options), None))) as sampler:
        yield sampler.source.tracks[0]


def next_watts(track, count=1):
    seen = {}
    wait_until(lambda: seen.update(r[:2] for r in track.take().readings) or len(seen) >= count)
    return [power and power / 1e6 for power in seen.values()][:count]


def test_a_command_that_prints_once_is_run_again():
    with sampling("command", "printf 7500", scale=0.001, interval_s=0.05) as track:
        assert next_watts(track, 3) == [7.5] * 3
        assert track.notes == []


def test_a_stream_needs_no_flushing():
    code = "import time; print('Meter 2000'); print(12); time.sleep(60)"
    with sampling("command", f'env -u PYTHONUNBUFFERED {sys.executable} -c "{code}"') as track:
        assert next_watts(track) == [12]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("printf 1; exit 3", "exit code 3"),
        ("true", "printed nothing"),
        ("echo 1 2", "--meter-field"),
        ("head -c 100000 /dev/zero", "16 KiB"),
    ],
)
def test_a_failing_command_gives_no_figure_and_says_why(command, words):
    with sampling("command", command) as track:
        assert next_watts(track) == [None]
        assert words in track.notes[0]


def test_a_silent_command_is_started_again(monkeypatch, tmp_path):
    monkeypatch.setattr(meter_command, "MIN_SILENCE_S", 0.5)
    command = f"if mkdir {tmp_path}/ran; then sleep 60; fi; echo 9"
    with sampling("command", command, interval_s=0.02) as track:
        wait_until(lambda: any(reading.is_known for reading in track.take().readings))
        assert ["started again" in note for note in track.notes] == [True]


def test_a_serial_line_is_only_listened_to():
    device, port = os.openpty()
    os.write(device, b"230;999\r\n")
    with sampling("serial", os.ttyname(port), field="2") as track:
        wait_until(lambda: os.write(device, b"230;41.5\r\n") and track.has_news.is_set())
        assert next_watts(track) == [41.5]
        os.read(device, 65_536)  # what was echoed before the port was set up
        os.write(device, b"230;41.5\r\n")
        os.set_blocking(device, False)
        time.sleep(0.05)
        with pytest.raises(BlockingIOError):
            os.read(device, 1)
        os.close(device)
        wait_until(lambda: track.notes)
        assert not track.take().readings[-1].is_known
    os.close(port)


def test_a_line_counts_only_when_it_is_whole():
    track = Track(Meter("wall", "serial", "", 1))
    lines = LineReader(WallMeter("serial", ""), track)
    lines.restart(is_mid_line=True)
    for data in (b"3.4\r", b"\n12", b"3.4\r\n12"):
        lines.feed(data)
    assert [reading.power_uw for reading in track.take().readings] == [123_400_000]


def test_a_plug_gets_the_password_and_no_proxy_does(monkeypatch):
    with (
        smart_plug(reply('{"apower": 61.5}')) as (host, requests),
        smart_plug(reply("1")) as (proxy, proxied),
    ):
        monkeypatch.setenv("http_proxy", f"http://{proxy}")
        with sampling("http", f"http://me:p%40ss@{host}/cm?cmnd=Status 10", "apower") as track:
            assert next_watts(track) == [61.5]
    assert (requests[0].path, proxied) == ("/cm?cmnd=Status%2010", [])
    assert requests[0].headers["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


def trickle(request):
    request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n1")
    for _ in range(600):
        time.sleep(0.05)
        request.wfile.write(b" ")


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (reply("", 302, Location="/elsewhere"), "redirects are not followed"),
        (reply("5", 401), "status 401"),
        (reply("5" + " " * 300_000), "256 KiB"),
        (reply("12", **{"Content-Length": 3}), "broke off"),
        (lambda request: request.wfile.write(b"hello\r\n"), "not valid HTTP"),
        (trickle, "did not answer within"),
    ],
)
def test_a_bad_answer_gives_no_figure(monkeypatch, answer, words):
    if answer is trickle:
        monkeypatch.setattr(meter_http, "TIMEOUT_S", 0.3)
    with smart_plug(answer) as (host, requests), sampling("http", f"http://{host}/") as track:
        assert next_watts(track) == [None]
    assert words in track.notes[0]
    assert {request.path for request in requests} == {"/"}


def test_activity_has_the_wattmeters_keys(tmp_path):
    with smart_plug(reply("80")) as (host, requests):
        define = {"meter": {"url": f"http://{host}", "interval": "20ms"}, "sysfs": tmp_path}
        with Activity(define=define) as activity:
            activity.start_slice("work")
            enough = len(requests) + 5
            wait_until(lambda: len(requests) > enough)
    for figures in (activity.get_full(), activity.get_slices()["work"]):
        assert sum(figures["wattmeter_dt"]) == pytest.approx(figures["duration"])
        assert len(figures["wattmeter_power"]) == len(figures["wattmeter_dt"]) > 2
        assert figures["wattmeter_power_avg"] == pytest.approx(80, rel=0.001)


def test_activity_has_no_figures_from_a_meter_that_fails(tmp_path):
    with Activity(define={"meter.command": "false", "sysfs": tmp_path}) as activity:
        pass
    assert activity.get_full()["wattmeter_power_avg"] is None
