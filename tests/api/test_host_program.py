"""A session leaves its program's children and exit handlers alone, however Python was started."""

import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import jtrace
from jtrace.api import worker_process

from support.api import has_ended, python, run_python, workers_of
from support.machine import ROOT
from support.running import started, wait_until

pytestmark = pytest.mark.usefixtures("kernel")

ONE_SESSION = """
import jtrace
with jtrace.Profiler(["perf"]).session() as session, jtrace.phase("a"), jtrace.zone("z"):
    pass
print(*(phase.name for phase in session.phases), session.report.rows("zones")[0]["path"])
"""
ITS_RESULTS = "(start) a (start) z\n"


@pytest.mark.parametrize("adopts_orphans", [0, 1])
def test_the_program_has_only_its_own_children(backend, adopts_orphans):
    code = """
        import ctypes, os, resource, signal, sys, psutil, jtrace
        prctl = ctypes.CDLL(None).prctl
        prctl(36, ctypes.c_long(int(sys.argv[1])))  # PR_SET_CHILD_SUBREAPER
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        signal.alarm(60)

        with jtrace.Profiler(["perf"]).session(), jtrace.Activity():
            assert not psutil.Process().children(recursive=True)
            assert not signal.sigpending()
            child = os.posix_spawn("/bin/true", ["true"], {})
            assert signal.sigwaitinfo([signal.SIGCHLD]).si_pid == child
            assert os.wait()[0] == child
            try:
                sys.exit(f"also reaped {os.wait()}")
            except ChildProcessError:
                pass

        assert not signal.sigpending()
        assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == {signal.SIGCHLD}
        prctl(37, ctypes.byref(adopts := ctypes.c_int()))  # PR_GET_CHILD_SUBREAPER
        assert adopts.value == int(sys.argv[1])
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(usage.ru_minflt)
    """
    # A worker makes thousands of page faults as it starts, and `true` fewer than a hundred.
    assert int(run_python(python(code, adopts_orphans)).stdout) < 500


def test_a_program_that_ignores_sigchld_and_keeps_a_pipe_inheritable():
    code = """
        import os, signal, jtrace
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        read_end, write_end = os.pipe2(os.O_NONBLOCK)
        with jtrace.Profiler(["perf"]).session() as session:
            os.close(write_end)
            assert os.read(read_end, 1) == b""
        print(len(list(session.phases)))
    """
    assert run_python(python(code)).stdout == "1\n"


def test_a_containers_first_process_is_left_no_zombie():
    code = ONE_SESSION + "import psutil; print(psutil.pids())"
    namespace = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    assert run_python([*namespace, *python(code)]).stdout == f"{ITS_RESULTS}[1]\n"


def test_exit_handlers_can_end_a_session_and_start_one():
    code = """
        import atexit, sys, tempfile, jtrace
        atexit.register(exec, sys.argv[1], {})
        session = jtrace.Profiler(["perf"]).session()

        @atexit.register
        def report():
            session.end()
            print(*(phase.name for phase in session.phases))

        folder = tempfile.TemporaryDirectory()  # weakref's own handler runs before both
        handlers = atexit._ncallbacks()
        session.start()
        session.phase("b")
        assert atexit._ncallbacks() == handlers
    """
    result = run_python(python(code, ONE_SESSION))
    assert result.stdout == f"(start) b\n{ITS_RESULTS}", result.stderr


@pytest.mark.parametrize("ending", ["pass", "os.execv('/bin/sleep', ['sleep', '100'])"])
def test_a_session_that_is_never_ended_goes_quietly_with_its_program(ending):
    code = f"""
        import os, sys, jtrace
        sys.session = jtrace.Profiler(["perf"]).session().start()
        print(flush=True)
        sys.stdin.readline()
        {ending}
    """
    with started(*python(code), stderr=subprocess.PIPE) as program:
        program.stdout.readline()
        (worker,) = workers_of(program.pid)
        program.stdin.close()
        wait_until(lambda: has_ended(worker))
        program.send_signal(signal.SIGKILL)
        assert not program.stderr.read()


def test_a_fork_can_have_a_session_of_its_own():
    code = """
        import os, sys, jtrace
        with jtrace.Profiler(["perf"]).session() as outer:
            if not (child := os.fork()):
                os.closerange(3, 100)
                exec(sys.argv[1], {})
                sys.exit()
            assert os.wait() == (child, 0)
        print(sorted({phase.name for phase in outer.phases}))
    """
    result = run_python(python(code, ONE_SESSION))
    assert (result.stdout, result.stderr) == (f"{ITS_RESULTS}['(start)', 'a']\n", "")


def search_path():
    return [str(Path(jtrace.__file__).parents[1]), *filter(os.path.isabs, sys.path)]


def test_a_python_without_site_or_environment():
    code = f"import sys; sys.path += {search_path()}\n{ONE_SESSION}"
    assert run_python([sys.executable, "-I", "-S", "-c", code]).stdout == ITS_RESULTS


def test_an_embedded_python_that_is_started_twice(tmp_path):
    host, variable = tmp_path / "host", sysconfig.get_config_var
    folder, library = variable("LIBDIR"), f"python{variable('LDVERSION')}"
    flags = [f"-I{variable('INCLUDEPY')}", f"-L{folder}", f"-Wl,-rpath,{folder}", f"-l{library}"]
    for name in ("LINKFORSHARED", "LIBS", "SYSLIBS"):  # for a Python whose library is static
        flags += variable(name).split()
    source = ROOT / "tests/programs/embedding_host.c"
    subprocess.run(["gcc", source, "-o", host, *flags], check=True)
    environment = {"PYTHONHOME": sys.base_prefix, "PYTHONPATH": ":".join(search_path())}
    markers = "import jtrace\nwith jtrace.zone('first'): pass"
    assert run_python([host, markers, ONE_SESSION], env=environment).stdout == ITS_RESULTS


def test_a_bundle_is_never_run_as_if_it_were_python(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    for prefix in ("exec_prefix", "base_exec_prefix"):
        monkeypatch.setattr(sys, prefix, str(tmp_path))
    with pytest.raises(jtrace.JtraceError, match="from outside with `jtrace run`"):
        jtrace.Profiler().session().start()


def test_a_python_that_cannot_be_started_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr(worker_process, "find_python", lambda: str(tmp_path / "gone"))
    with pytest.raises(jtrace.JtraceError, match=r"could not be started .*No such file.*gone"):
        jtrace.Profiler().session().start()
