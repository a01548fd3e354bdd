"""The HTML page, as markup and in a browser."""

import html
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from strop.profiling.report.page import html_page
from strop.profiling.text import printable
from tests.profiling.networks import HOSTILE
from tests.profiling.profiles import profile, step

DRIVER = """<iframe src="page.html"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, seen = {};
  const order = () => [...page.querySelectorAll("#steps tbody tr")].map((row) => +row.cells[0].textContent);
  const click = (column) => (page.querySelectorAll("#steps th button")[column].click(), order());
  Object.assign(seen, { first: order(), time: click(1), again: click(1), backend: click(3) });
  page.querySelector('circle[data-step="3"]').dispatchEvent(new MouseEvent("mousemove"));
  seen.lit = [...page.querySelectorAll(".lit")].map((element) => element.tagName);
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


def page_naming(name):
    steps = step([name], 0.9, tuned=False), step("b", 10, backend=name, kernel=name, reasons=(name,)), step("c", 2)
    measured = profile(*steps, model=name)
    return html_page(measured, measured)


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))

    def handle_data(self, data):
        self.texts.append(data)


def test_names_add_no_markup_and_nothing_is_fetched():
    parsed = Parsed(page_naming(HOSTILE))
    assert parsed.tags == Parsed(page_naming("plain")).tags
    assert printable(HOSTILE) in parsed.texts
    assert not {"src", "href"} & {name for _, names in parsed.tags for name in names}


def test_a_profile_without_steps_or_peaks_still_has_a_page():
    assert "No peak was measured." in Parsed(html_page(profile(outside=1))).texts


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_sorts_the_table_and_links_it_to_the_plots(tmp_path):
    (tmp_path / "page.html").write_text(page_naming(HOSTILE), "utf-8")
    (tmp_path / "driver.html").write_text(DRIVER)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'user'}", (tmp_path / "driver.html").as_uri()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if "sandbox" in result.stderr and not result.stdout:
        pytest.skip("chromium's sandbox cannot start here")
    assert json.loads(html.unescape(re.search("<pre>(.*)</pre>", result.stdout)[1])) == {
        "first": [2, 3, 1],
        "time": [2, 3, 1],
        "again": [1, 3, 2],
        "backend": [2, 1, 3],
        "lit": ["rect", "circle", "TR"],
    }
