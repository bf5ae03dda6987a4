"""The docs agree with the code's tables, and with each other."""

import json
import re

from scripts import update_docs

from shardcheck.judge.outcome import VERDICTS
from tests.helpers import CHECKOUT


def first_column(page, heading):
    section = (CHECKOUT / "docs/reference" / page).read_text().partition(f"\n## {heading}\n")[2]
    table = re.search(r"(^\|.*\n)+", section, re.M)[0]
    return sorted(re.findall(r"^\| `(\w+)` \|", table, re.M))


def test_the_generated_tables_are_current():
    stale = [page.name for page, _ in update_docs.outdated()]
    assert stale == [], "run `python scripts/update_docs.py`, and commit what it writes"


def test_every_verdict_and_refusal_code_is_explained():
    """The code has only their names, so these two tables are not generated."""
    common = json.loads((CHECKOUT / "schemas/common.schema.json").read_text())
    assert first_column("running.md", "Verdicts") == sorted(VERDICTS)
    assert first_column("specification.md", "Refusals") == sorted(common["$defs"]["code"]["enum"])


def test_links_in_the_docs_lead_somewhere():
    for page in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/**/*.md")]:
        for link, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / link if link else page
            assert target.exists(), f"{page.name}: {link}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
                assert anchor in slugs, f"{page.name}: {link}#{anchor}"
