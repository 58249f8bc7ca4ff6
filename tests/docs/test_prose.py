"""The manual's links resolve, and the options that it names exist."""

import re

import pytest

from tests.docs import commands
from tests.docs.pages import PAGES, ROOT, Page, get_page_name


def find_broken_links(page):
    for link in page.list_links():
        file, _, anchor = link.partition("#")
        target = page.path.parent / file if file else page.path
        if "://" not in link and not (target.exists() and (not anchor or anchor in Page(target).iter_anchors())):
            yield link


def find_unknown_options(page):
    """An option that stands alone may be of any command, or of a benchmark that the page names."""
    options_by_command = {
        name: commands.get_known_options(list(name)) or set() for name, _ in commands.iter_subcommands()
    }
    all_options, unknown, standalone = set().union(*options_by_command.values()), set(), set()
    command_lines = [
        " ".join(argv) for block in page.iter_blocks() if block.language == "sh" for argv in _list_commands(block)
    ]
    for code in filter(str.strip, [*page.list_inline_code(), *command_lines]):
        argv = code.split()
        argv = ["bothways", *argv] if ("bothways", argv[0]) in options_by_command else argv
        if code.startswith("--"):
            standalone |= commands.find_options(code)
        elif (known := commands.get_known_options(argv)) is not None:
            unknown |= commands.find_options(code) - known
            all_options |= known
    return unknown | (standalone - all_options)


def _list_commands(block):
    return [argv for pipeline in commands.split_pipelines(block) for argv in pipeline]


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_links_and_anchors_resolve(page):
    assert not list(find_broken_links(page))


# A changelog may name options that were removed.
@pytest.mark.parametrize("page", [page for page in PAGES if page.path.name != "CHANGELOG.md"], ids=get_page_name)
def test_named_options_exist(page):
    assert not find_unknown_options(page)


def test_readme_links_every_page():
    linked_paths = {link.partition("#")[0] for link in Page(ROOT / "README.md").list_links()}
    assert {name for name in map(get_page_name, PAGES) if name.startswith("docs/")} <= linked_paths


def test_pages_named_in_source_exist():
    source = " ".join(path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py"))
    assert set(re.findall(r"docs/[\w-]+\.md", source)) <= set(map(get_page_name, PAGES))


def test_checks_detect_broken_links_and_unknown_options(tmp_path):
    path = tmp_path / "page.md"
    path.write_text("# A `b`, c\n[1](#a-b-c) [2](#gone) [3](gone.md) `--labels a` `--gone` `tune --adapt`")
    assert list(find_broken_links(Page(path))) == ["#gone", "gone.md"]
    assert find_unknown_options(Page(path)) == {"--gone", "--adapt"}
