"""Simulated hwmon devices, batteries and smart plugs."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from jtrace.model.meters import WALL_SCOPE, Meter, MeterReading, MeterReadings

from .windows import SECOND


def write_files(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (folder / "draft").write_text(f"{value}\n")
        (folder / "draft").replace(folder / name)
    return folder


def hwmon(sysfs, number, **files):
    return write_files(sysfs / "class" / "hwmon" / f"hwmon{number}", **files)


def battery(sysfs, name="BAT0", **files):
    files = {"type": "Battery", "status": "Discharging", **files}
    return write_files(sysfs / "class" / "power_supply" / name, **files)


def cpufreq(sysfs, cpu, khz):
    write_files(sysfs / f"devices/system/cpu/cpu{cpu}/cpufreq", scaling_cur_freq=khz)


def watts(*points, kind="http", resolution_s=1.0):
    """A window's `meters`, from pairs of seconds and watts."""
    readings = (MeterReading(round(s * SECOND), w and round(w * 1e6)) for s, w in points)
    return (MeterReadings(Meter("wall", kind, WALL_SCOPE, resolution_s), tuple(readings)),)


def reply(body, status=200, **headers):
    def answer(request):
        request.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            request.send_header(name, str(value))
        request.end_headers()
        request.wfile.write(body.encode())

    return answer


@contextmanager
def smart_plug(answer):
    """Gives its host and port, and a list of the requests so far."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self)
            answer(self)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # a client may hang up
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
