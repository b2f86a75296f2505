"""report.html in a real browser. Needs Chromium on PATH: see `make test-browser`."""

from pathlib import Path

import numpy as np
import pytest

from support import write_csv

HOSTILE = [
    '<img src=x onerror="window.hacked=1">',
    "</script><script>window.hacked=1</script>",
    '"><svg onload=window.hacked=1>{{7*7}}',
]
CLIPPED = """() => [...document.querySelectorAll("body :not(svg *, svg, script, input, figure *)")]
  .filter((element) => {
    const box = element.getBoundingClientRect();
    const around = element.parentElement.closest("div, section, body").getBoundingClientRect();
    const overflows = element.clientWidth && element.scrollWidth > element.clientWidth + 1;
    return overflows || box.right > Math.min(around.right + 1, window.innerWidth);
  })
  .map((element) => element.outerHTML.slice(0, 120))"""

pytestmark = pytest.mark.without_beam


@pytest.fixture
def page(browser):
    return browser.new_context(offline=True, viewport={"width": 1300, "height": 900}).new_page()


def test_700_columns_with_hostile_names_stay_text_and_can_be_filtered(run, page):
    rng = np.random.default_rng(0)
    data = {f"n{i}": rng.normal(size=60) for i in range(697)} | dict.fromkeys(HOSTILE, HOSTILE * 20)
    schema = {name: "string" if name in HOSTILE else "float" for name in data}
    features = {name: ["vocabulary"] if name in HOSTILE else [] for name in data}
    splits = {"fractions": {"train": 0.5, "eval": 0.5}}
    output = run(data, schema, features, splits=splits, label=HOSTILE[1])
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    url = Path(output.path, "report.html").as_uri()
    page.goto(url)

    assert page.locator("h2").first.inner_text() == "Warnings"
    assert page.locator("#columns details").count() == 700
    assert page.locator('#columns [data-name="n0"] summary path').count() == 2
    assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
    page.fill("#filter", "ONERROR")
    assert page.locator("details:visible b").all_text_contents() == [HOSTILE[0]] * 2
    for row in page.locator("details:visible").all():
        row.locator("summary").click()
        assert sorted(row.locator("td bdi:visible").all_text_contents()) == sorted(HOSTILE)
    assert page.locator("figure:visible span").all_text_contents() == [HOSTILE[0]] * 2
    assert (page.evaluate("window.hacked"), page.locator("img").count(), requests, errors) == (
        None,
        0,
        [url],
        [],
    )


@pytest.mark.parametrize("label", ["amount", "kind"])
def test_with_three_splits_nothing_is_clipped_at_1300_pixels(run, page, tmp_path, label):
    rng, rows, long = np.random.default_rng(0), 900, "answer_to_question_17_of_the_survey_" * 4
    data = {
        "part": ["train", "validation_of_2024", "held_out_for_the_final_test"] * (rows // 3),
        "amount": rng.normal(size=rows) * -9e13,
        "tiny": rng.normal(size=rows) * 1.2345e-20,
        "at": rng.integers(10**9, 2 * 10**9, rows),
        "kind": rng.choice(["W" * 110, "a class with a long name " * 4], rows),
        "shop": rng.integers(0, 2, rows),
        long: rng.integers(-(2**62), 2**62, rows),
    }
    schema = {"amount": "float", "tiny": "float", "at": "timestamp", "kind": "string"}
    schema |= {"shop": "int", long: "int"}
    features = {name: [] for name in schema} | {
        "kind": ["vocabulary"],
        f"{long}bucket": {"from": long, "ops": [{"bucketize": 30}]},
        "size": {"from": f"{long}shops.size", "ops": ["z_score"]},
        "before": {"from": f"{long}past.tiny", "ops": [{"within": "3650d"}, {"reduce": "count"}]},
    }
    shops = write_csv(tmp_path / "shops.csv", {"shop": [0, 1], "size": [3, 4]})
    output = run(
        data,
        schema,
        features,
        name=long,
        label=label,
        splits={"column": "part"},
        lookups={f"{long}shops": {"path": shops, "key": "shop", "schema": {"size": "float"}}},
        events={f"{long}past": {"key": "shop", "time": "at", "delay": 0}},
    )
    page.goto(Path(output.path, "report.html").as_uri())
    assert page.locator("nav .key").count() == 3
    assert page.evaluate(CLIPPED) == []
    page.evaluate("document.querySelectorAll('details').forEach((row) => { row.open = true; })")
    assert page.locator("table:visible").count() > 20
    assert page.evaluate(CLIPPED) == []
    assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")


def test_80_columns_take_a_short_row_each_and_a_link_can_be_followed(run, page):
    rng = np.random.default_rng(0)
    data = {f"n{i}": rng.normal(size=600) for i in range(80)}
    features = {name: [] for name in data} | {
        "y": {"expr": "n50 * n50 > 1"},
        "sum": {"expr": "n1 + n2", "store": False},
        "scaled": {"from": "sum", "ops": ["z_score"]},
    }
    splits = {"fractions": {"train": 0.6, "eval": 0.2, "test": 0.2}}
    output = run(data, dict.fromkeys(data, "float"), features, label="y", splits=splits)
    page.goto(Path(output.path, "report.html").as_uri())
    for section in ("#features", "#columns"):
        rows = page.locator(f"{section} details")
        assert rows.first.locator("b").inner_text() == "n50"
        assert max(rows.evaluate_all("(rows) => rows.map((row) => row.offsetHeight)")) <= 32
    page.locator('figure .column[title="n1"]').hover()
    assert sorted(page.locator("span.traced").all_text_contents()) == ["n1", "n1", "scaled", "sum"]
    assert page.locator("path.traced").count() == 3
    assert page.locator("figure .unstored").all_text_contents() == ["sum"]


def test_what_a_notebook_shows_keeps_hostile_names_as_text(run, page):
    data = dict.fromkeys(HOSTILE, HOSTILE * 20)
    features = {name: ["vocabulary"] for name in HOSTILE}
    output = run(data, dict.fromkeys(HOSTILE, "string"), features, label=HOSTILE[0])
    for shown in (output, output.drift(data)):
        page.set_content(shown._repr_html_())
        assert page.locator("b > bdi").all_text_contents() == HOSTILE
        assert set(page.locator(".top bdi").all_text_contents()) == set(HOSTILE)
        assert (page.evaluate("window.hacked"), page.locator("img, script").count()) == (None, 0)
