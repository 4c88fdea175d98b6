import pytest

from jtrace.errors import UsageError
from jtrace.kernel.event_names import parse_event, split_event_list
from jtrace.kernel.perf_events import Encoding
from jtrace.kernel.topology import Cpu, read_topology


def make_tree(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{text}\n")
    return str(root)


@pytest.fixture
def pmus(tmp_path):
    return make_tree(
        tmp_path,
        {
            "cpu/type": 4,
            "cpu/format/event": "config:0-7,32-35",
            "cpu/format/umask": "config:8-15",
            "cpu/format/edge": "config:18",
            "cpu/format/ldlat": "config1:0-15",
            "cpu/events/mem-loads": "event=0xcd,umask=0x1,ldlat=3",
            "power/type": 9,
            "power/cpumask": 0,
        },
    )


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("cycles", Encoding(0, 0)),
        ("branch-misses", Encoding(0, 5)),
        ("cs", Encoding(1, 3)),
        ("instructions:u", Encoding(0, 1, exclusions=0x60)),
        ("LLC-load-misses", Encoding(3, 0x10002)),
        ("dTLB-stores", Encoding(3, 0x103)),
        ("r01c2", Encoding(4, 0x1C2)),
        ("cpu/event=0x1c2,umask=4,edge/k", Encoding(4, 0x1_0004_04C2, exclusions=0x50)),
        ("mem-loads", Encoding(4, 0x1CD, 3)),
        ("cpu/mem-loads/", Encoding(4, 0x1CD, 3)),
    ],
)
def test_names_have_perfs_encodings(pmus, name, encoding):
    assert parse_event(name, pmus).encodings == (encoding,)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("mem-lods", "did you mean 'mem-loads'"),
        ("cpu/umask=0x100/", "unknown event"),
        ("cpu/colour=1/", "unknown event"),
        ("power/energy-pkg/", "whole socket"),
    ],
)
def test_bad_names_say_why(pmus, name, words):
    with pytest.raises(UsageError, match=words):
        parse_event(name, pmus)


def test_a_hybrid_machine_gets_one_event_for_each_kind_of_core(tmp_path):
    files = {"cpu_core/type": 4, "cpu_core/cpus": "0-1", "cpu_atom/type": 10, "cpu_atom/cpus": "2"}
    assert parse_event("instructions", make_tree(tmp_path, files)).encodings == (
        Encoding(0, 10 << 32 | 1, cpus=frozenset({2})),
        Encoding(0, 4 << 32 | 1, cpus=frozenset({0, 1})),
    )


def test_commas_inside_a_pmu_event_do_not_split_it():
    assert split_event_list("cs, cpu/event=1,umask=2/u,,r1") == [
        "cs",
        "cpu/event=1,umask=2/u",
        "r1",
    ]


def test_topology_comes_from_the_given_tree(tmp_path):
    files = {
        "devices/system/cpu/online": "0,16-17",
        "devices/system/cpu/cpu0/topology/physical_package_id": -1,
        "devices/system/cpu/cpu16/topology/physical_package_id": 1,
        "devices/system/cpu/cpu17/topology/physical_package_id": 1,
        "devices/cpu_atom/cpus": 17,
    }
    assert read_topology(make_tree(tmp_path, files)) == [
        Cpu(0, 0, ""),
        Cpu(16, 1, ""),
        Cpu(17, 1, "cpu_atom"),
    ]
