"""report.html in a real browser. Needs Chromium on PATH: see `make test-browser`."""

from pathlib import Path

import numpy as np
import pytest

HOSTILE = [
    '<img src=x onerror="window.hacked=1">',
    "</script><script>window.hacked=1</script>",
    '"><svg onload=window.hacked=1>{{7*7}}',
]


@pytest.fixture
def page(browser):
    return browser.new_context(offline=True).new_page()


def test_700_columns_with_hostile_names_stay_text_and_can_be_filtered(run, page):
    rng = np.random.default_rng(0)
    data = {f"n{i}": rng.normal(size=60) for i in range(697)} | dict.fromkeys(HOSTILE, HOSTILE * 20)
    schema = {name: "string" if name in HOSTILE else "float" for name in data}
    features = {name: ["vocabulary"] if name in HOSTILE else [] for name in data}
    output = run(data, schema, features, splits={"fractions": {"train": 0.5, "eval": 0.5}})
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    url = Path(output.path, "report.html").as_uri()
    page.goto(url)

    assert page.locator("h2").first.inner_text() == "Warnings"
    assert page.locator("article").count() == 700
    assert page.locator("article").first.locator("svg path").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
    page.fill("#filter", "ONERROR")
    card = page.locator("article:visible")
    card.scroll_into_view_if_needed()
    assert card.locator("h3 bdi").text_content() == HOSTILE[0]
    assert sorted(card.locator("td bdi").all_text_contents()) == sorted(HOSTILE)
    assert page.locator("tr[data-name]:visible").count() == 1
    assert page.locator("figure:visible li").all_text_contents() == [HOSTILE[0]] * 2
    assert (page.evaluate("window.hacked"), page.locator("img").count(), requests, errors) == (
        None,
        0,
        [url],
        [],
    )


def test_what_a_notebook_shows_keeps_hostile_names_as_text(run, page):
    data = dict.fromkeys(HOSTILE, HOSTILE * 20)
    features = {name: ["vocabulary"] for name in HOSTILE}
    output = run(data, dict.fromkeys(HOSTILE, "string"), features, label=HOSTILE[0])
    for shown in (output, output.drift(data)):
        page.set_content(shown._repr_html_())
        assert page.locator("b > bdi").all_text_contents() == HOSTILE
        assert set(page.locator(".top bdi").all_text_contents()) == set(HOSTILE)
        assert (page.evaluate("window.hacked"), page.locator("img, script").count()) == (None, 0)
