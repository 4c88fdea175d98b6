from jtrace.collect.bpf.name_table import NameTable


def test_a_name_goes_at_the_second_sweep_that_finds_no_use_for_it():
    table = NameTable()
    for key, name in enumerate(["held", "late", "gone"]):
        table.add(key, name)
    table.sweep({0})
    assert table.get(1) == "late"
    table.sweep({0})
    assert [table.get(key) for key in range(3)] == ["held", "late", None]
