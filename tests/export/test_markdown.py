import pytest
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from jtrace.export.markdown_report import render

from support.reports import AWKWARD_NAMES, full_report
from support.windows import account, report_of, setup, window

GITHUB_COMMENT_CHARACTERS = 65_536
PARSER = MarkdownIt().enable(["table", "strikethrough"])


def tree_of(report, subject="it"):
    return SyntaxTreeNode(PARSER.parse(render(report, subject).encode().decode()))


def text_of(node):
    return "".join(each.content for each in node.walk() if each.type in ("text", "code_inline"))


def tables_in(tree):
    """By title, as rows of cells by heading."""
    tables = {}
    for table in (node for node in tree.children if node.type == "table"):
        headings, *rows = ([*map(text_of, n.children)] for n in table.walk() if n.type == "tr")
        title = text_of(table.previous_sibling)
        tables[title] = [dict(zip(headings, row, strict=True)) for row in rows]
    return tables


def test_it_has_the_tables_the_split_and_the_notes():
    tree = tree_of(full_report())
    tables = tables_in(tree)
    phases = [(row["Phase"], row["Energy"], row["GPU energy"]) for row in tables["Phases"]]
    assert phases == [
        ("load", "80.0 J", "0 J"),
        ("train", "240 J", "600 J"),
        ("total", "320 J", "600 J"),
    ]
    assert "\u2003\u2003reduce" in [row["Zone"] for row in tables["Zones"]]
    assert tables["Zones"][0]["Site"] == "<b>|`.py:7"
    assert tables["GPUs"][0]["Mean"] == "110 W"
    assert tables["Whole devices by phase"][1]["wall"] == "1.20 kJ*"
    energy, notes = (node.content for node in tree.children if node.type == "fence")
    assert "= 320 J target + 0 J others + 100 J idle" in energy
    assert "lost: tokens 10\nnote: Made up." in notes


def test_an_estimate_keeps_its_tilde_and_unknown_is_a_dash():
    assert tables_in(tree_of(full_report(domains=())))["Phases"][0]["Energy"] == "~16.0 J"
    unknown = full_report(domains=(), energy="measured")
    assert tables_in(tree_of(unknown))["Phases"][0]["Energy"] == "-"


def test_a_huge_report_fits_a_comment_and_still_adds_up():
    names = [f"{number:|<127}" for number in range(300)]
    accounts = [
        account(pid, 1, name=name, phase=name, cgroup=name, zone=(name,))
        for pid, name in enumerate(names, 1)
    ]
    report = report_of(setup(), window(0, 300, *accounts))
    assert len(render(report, "it")) < GITHUB_COMMENT_CHARACTERS / 2
    rows = [(row["Process"], row["CPU"]) for row in tables_in(tree_of(report))["Processes"]]
    assert rows[10:] == [("(290 more)", "290.0 s"), ("total", "300.0 s")]


@pytest.mark.parametrize("name", AWKWARD_NAMES, ids=ascii)
def test_names_stay_text(name):
    tree, plain = tree_of(full_report(name), name), tree_of(full_report("plain"), "plain")
    assert [node.type for node in tree.walk()] == [node.type for node in plain.walk()]
    for node, usual in zip(tree.walk(), plain.walk(), strict=True):
        if node.type in ("text", "code_inline"):
            assert node.content == usual.content.replace("plain", AWKWARD_NAMES[name])
            assert node.type == "code_inline" or "plain" not in usual.content
    assert f"note: {AWKWARD_NAMES[name]}\n" in tree.children[-1].content
