"""Every fenced block of the manual is run as it stands, and every link leads somewhere.

Each script in this folder acts as a user. It starts among copies of `files`, and takes a block by
its page and some words that no other block there has. `commands.bash` has the functions with which
it does so.
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests import fake_gpu
from tests.support import ROOT, need

HERE = Path(__file__).parent
SCRIPTS = sorted(HERE.glob("*.sh"))
FENCED = re.compile(r"^ *(```+|~~~+).*?\n(.*?)^ *\1 *$", re.DOTALL | re.MULTILINE)
TAKEN = re.compile(r"^[^#\n]*?\b(?:example|run|printed|repeats) ([\w-]+) '([^']+)'", re.MULTILINE)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MISSING = 77


def blocks():
    return [
        (page.stem, textwrap.dedent(text))
        for page in PAGES
        for _, text in FENCED.findall(page.read_text("utf-8"))
    ]


def anchors(page):
    """The names by which GitHub links to a page's headings."""
    headings = HEADING.findall(FENCED.sub("", page.read_text("utf-8")))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md", ROOT / "benchmarks" / "README.md"]:
        for path, anchor in LINK.findall(FENCED.sub("", page.read_text("utf-8"))):
            target = page.parent / (path or page.name)
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"


def test_every_block_is_in_a_script():
    manual = blocks()
    left = set(manual)
    for script in SCRIPTS:
        for page, words in TAKEN.findall(script.read_text("utf-8")):
            found = {block for block in manual if block[0] == page and words in block[1]}
            assert len(found) == 1, (
                f"{script.name} asks for {words!r}, which {len(found)} blocks of {page}.md have"
            )
            left -= found
    assert not left, f"run these in one of the scripts in {HERE}"


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_the_examples_work(script, tmp_path):
    (tmp_path / "blocks").mkdir()
    for number, (page, text) in enumerate(blocks()):
        (tmp_path / "blocks" / f"{page}.{number}").write_text(text, "utf-8")
    work = shutil.copytree(HERE / "files", tmp_path / "work")
    environment = os.environ | {
        "BASH_ENV": str(HERE / "commands.bash"),
        "BLOCKS": str(tmp_path / "blocks"),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "ROOT": str(ROOT),
    }
    if script.stem.startswith("cuda"):
        environment |= fake_gpu.environment()
    options = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
    }
    done = subprocess.run(
        ["bash", "-ex", "-o", "pipefail", script], cwd=work, env=environment, **options
    )
    need(done.returncode != MISSING, done.stdout[-200:])
    assert done.returncode == 0, done.stdout[-6000:]
