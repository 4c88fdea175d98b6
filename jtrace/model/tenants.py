"""Who answers for a cgroup, so that nobody can fill a table at the others' cost."""

import re

_USERS_SLICE = re.compile(r"(?:/[^/]+\.slice)*?/user-\d+\.slice(?=/|$)")


def tenant_of(cgroup: str, workload: str) -> str:
    """Whoever can make such cgroups at will: a user, a unit, a container, a guest, a namespace."""
    user = _USERS_SLICE.match(cgroup)
    return user[0] if user else workload.removeprefix("/").partition("/")[0]
