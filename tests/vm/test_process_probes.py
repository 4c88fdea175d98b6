"""A probe belongs to a process, also on kernels that link each probe to one thread."""

import pytest

from .harness.acting import actor
from support.running import by_name, by_path, has_note


@pytest.mark.short
@pytest.mark.only("x86")
def test_each_child_marks_once_and_a_bystander_not_at_all(guest):
    bystander = guest.start(*actor("say up await repeat 20 [ zone theirs [ ] ]"))
    bystander.read_line()
    text = "say up await repeat 3 [ fork [ zone child [ touch 1 ] ] join zone parent [ ] ]"
    tracer = guest.start_traced(*actor(text), options=("--zone-func", "touch_memory"))
    tracer.read_line()
    bystander.release()
    tracer.release()
    report = tracer.report()
    counts = {path: zone["count"] for path, zone in by_path(report).items()}
    assert counts == {"child": 3, "child/touch_memory": 3, "parent": 3}
    assert not has_note(report, "may be missing")


def test_a_child_waits_at_the_gate_under_attach(guest):
    target = guest.start(*actor("say up await repeat 3 [ fork [ zone child [ ] ] join ]"))
    target.read_line()
    tracer = guest.attach("--pid", target.pid)
    target.release()
    assert by_path(tracer.report())["child"]["count"] == 3


def test_markers_outlive_the_main_thread(guest):
    text = "thread [ sleep 3 fork [ phase child ] join sleep 1 phase after ] end-thread"
    phases = by_name(guest.trace(*actor(text))["phases"])
    assert (phases["child"]["count"], phases["after"]["count"]) == (1, 1)


def test_a_mount_is_not_kept_busy(guest):
    steps = (
        "mkdir -p /tmp/v; for i in 1 2; do mount -t tmpfs none /tmp/v; "
        'cp "$(command -v actor)" /tmp/v; /tmp/v/actor phase mounted; umount /tmp/v; done'
    )
    assert by_name(guest.trace("sh", "-ec", steps)["phases"])["mounted"]["count"] == 2
