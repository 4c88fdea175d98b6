"""Ubuntu 22.04, which has no package of libbpf 1.x."""

import os
import subprocess

from support.machine import ROOT
from support.running import JTRACE, assert_one_line_error


def test_the_remedy_for_a_missing_libbpf_is_to_build_it_as_the_manual_does(kernel, tmp_path):
    (tmp_path / "libbpf.so.1").write_text("not a library")
    (tmp_path / "os-release").write_text('VERSION_ID="22.04"\nID=ubuntu\nUBUNTU_CODENAME=jammy\n')
    script = 'mount --bind os-release /etc/os-release && exec "$0" run --backend bpf true'
    result = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, JTRACE],
        cwd=tmp_path,
        env={**os.environ, "LD_LIBRARY_PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    step = "src install PREFIX=/usr/local LIBSUBDIR=lib"
    assert_one_line_error(result, 125, "Ubuntu 22.04", step)
    assert "libbpf1" not in result.stderr
    assert step in (ROOT / "docs/install.md").read_text()
