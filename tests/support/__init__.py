"""What the tests share: running jtrace, programs to trace, and simulated hardware."""

import pytest

pytest.register_assert_rewrite("support.running", "support.terminal")
