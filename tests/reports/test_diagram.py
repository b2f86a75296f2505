"""What feeds what, and how it is laid out."""

import itertools

import numpy as np

from skewless.reports.diagram import figures_of
from skewless.reports.flow import whole_flow
from support import write_csv


def links_of(figures):
    """As "KIND TEXT > KIND TEXT"."""
    return {
        " > ".join(f"{box.kind} {box.text}" for box in (own.boxes[link.start], own.boxes[link.end]))
        for own in figures
        for link in own.links
    }


def preprocessing_fn(inputs):
    return {"doubled": inputs["fare"] * 2, "halved": inputs["miles"] / 2}


def test_links_lead_through_features_lookups_and_the_function(run, tmp_path):
    shops = write_csv(tmp_path / "shops.csv", {"code": ["a", "b"], "size": [1, 2]})
    data = {"fare": [1.0, 2, 3, 4], "miles": [2.0, 1, 5, 4], "shop": list("ABAB")}
    features = {
        "rate": {"expr": "fare / miles", "store": False},
        "scaled": {"from": "rate", "ops": ["z_score"]},
        "squared": {"expr": "scaled * doubled", "ops": [{"fill_missing": 0}]},
        "code": {"from": "shop", "ops": ["lower"], "store": False},
        "size": {"from": "shops.size", "ops": [{"fill_missing": 0}]},
    }
    output = run(
        data,
        {"fare": "float", "miles": "float", "shop": "string"},
        features,
        lookups={"shops": {"path": shops, "key": "code", "schema": {"size": "float"}}},
        preprocessing_fn=preprocessing_fn,
    )
    flow = whole_flow(output.manifest)
    assert links_of(figures_of(flow, list(output.features))) == {
        "column fare > feature rate",
        "column miles > feature rate",
        "feature rate > feature scaled",
        "feature scaled > feature squared",
        "feature doubled > feature squared",
        "column fare > function preprocessing_fn",
        "column miles > function preprocessing_fn",
        "function preprocessing_fn > feature doubled",
        "function preprocessing_fn > feature halved",
        "column shop > feature code",
        "feature code > lookup lookup shops",
        "lookup lookup shops > field shops.size",
        "field shops.size > feature size",
    }
    assert [flow[call] for call in flow["feature:halved"]] == [("column:miles",)]


def test_links_lead_through_a_table_of_events(history):
    assert links_of(figures_of(whole_flow(history[1].manifest), ["risk"])) == {
        "column terminal > events events disputes",
        "column paid_at > events events disputes",
        "events events disputes > field disputes.upheld",
        "field disputes.upheld > feature risk",
    }


def test_every_link_is_drawn_rightward_and_no_boxes_overlap():
    rng, nodes, flow = np.random.default_rng(0), [f"column:{n}" for n in range(40)], {}
    for n in range(60):
        flow[f"feature:{n}"] = tuple(rng.choice(nodes, rng.integers(1, 4), replace=False).tolist())
        nodes.append(f"feature:{n}")
    figures = figures_of(flow, [str(n) for n in range(60)])
    expected = {f"{given} > {node}".replace(":", " ") for node in flow for given in flow[node]}
    assert links_of(figures) == expected
    for figure in figures:
        for link in figure.links:
            start, end = figure.boxes[link.start], figure.boxes[link.end]
            assert link.path.startswith(f"M{start.left + start.width} {start.row + 0.5:g}C")
            assert link.path.endswith(f" {end.left} {end.row + 0.5:g}") and start.left < end.left
        for a, b in itertools.combinations(figure.boxes, 2):
            assert a.left != b.left or abs(a.row - b.row) >= 1
