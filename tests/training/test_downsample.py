"""`downsample`, against counts and sums of the rows that went in."""

import numpy as np
import pandas as pd
import pytest

import skewless

ROWS = 8000
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "id": range(ROWS),
        "x": RNG.normal(size=ROWS).round(3),
        "w": RNG.integers(0, 4, ROWS),
        "user": RNG.integers(0, 3, ROWS),
        "clicked": RNG.random(ROWS) < 0.1,
        "split": np.where(np.arange(ROWS) % 4, "train", "eval"),
    }
)
DATA["x"] += DATA.clicked * 3
TRAIN = DATA[DATA.split == "train"]
SCHEMA = {"id": "int", "x": "float", "w": "int", "user": "int", "clicked": "bool"}
RULE = {"expr": "not clicked", "keep": 0.1}


@pytest.fixture
def downsampled(run):
    def run_with(features=(), data=DATA, **more):
        job = {
            "label": "clicked",
            "keys": ["id"],
            "splits": {"column": "split"},
            "downsample": RULE,
        }
        features = {"x": ["z_score"], "clicked": [], **dict(features)}
        return run(data, SCHEMA, features, output={"shuffle": False}, **job | more)

    return run_with


def is_near(count, rows, share=0.1):
    return abs(count - rows * share) < 4 * np.sqrt(rows * share * (1 - share))


def test_it_writes_a_share_of_trains_matching_rows_and_fits_on_all(downsampled, tmp_path):
    output = downsampled()
    train, held_out = output.to_pandas("train"), output.to_pandas("eval")
    assert set(train.id[train.clicked == 1]) == set(TRAIN.id[TRAIN.clicked])
    assert is_near((train.clicked == 0).sum(), (~TRAIN.clicked).sum())
    assert train["clicked$weight"].tolist() == np.where(train.clicked, 1, 10).tolist()
    assert held_out["clicked$weight"].tolist() == [1] * (ROWS // 4)
    scaled = (DATA.x[train.id] - TRAIN.x.mean()) / TRAIN.x.std(ddof=0)
    np.testing.assert_allclose(train.x, scaled, atol=1e-5)
    split, left_out = output.manifest.splits["train"], len(TRAIN) - len(train)
    assert (split.downsampled, split.filtered, output.manifest.rows.read) == (
        left_out,
        left_out,
        ROWS,
    )
    assert output.manifest.warnings == ()
    output.export(None, tmp_path / "1")
    output.verify(tmp_path / "1")
    applied = output.apply(DATA, tmp_path / "new").to_pandas()
    assert applied["clicked$weight"].tolist() == [1] * ROWS
    assert downsampled(name="again").to_pandas().id.tolist() == train.id.tolist()


@pytest.mark.parametrize("weight", ["w", "balanced"])
def test_the_jobs_own_weight_is_divided(downsampled, weight):
    output = downsampled({"w": []}, weight=weight)
    train = output.to_pandas()
    rows = DATA.loc[train.id]
    balanced = len(TRAIN) / 2 / rows.clicked.map(TRAIN.clicked.value_counts())
    own = rows.w if weight == "w" else balanced
    np.testing.assert_allclose(
        output.to_matrix()[2], own * np.where(rows.clicked, 1, 10), rtol=1e-6
    )
    assert is_near((~rows.clicked & (rows.w == 0)).sum(), (~TRAIN.clicked & (TRAIN.w == 0)).sum())
    output.verify()


def test_rows_of_one_key_are_drawn_each_by_itself(downsampled):
    output = downsampled(splits={"fractions": {"train": 1}, "by": ["user"]})
    rows = DATA.loc[output.to_pandas().id]
    for user, count in rows[~rows.clicked].user.value_counts().reindex(range(3)).items():
        assert is_near(count, (~DATA.clicked & (DATA.user == user)).sum())


def test_a_row_whose_condition_is_missing_is_written(run):
    features = {"y": [], "low": {"expr": "a < 5", "store": False}, "a": [{"impute": "mean"}]}
    data = {"a": [None] * 50 + [1] * 50, "y": [0] * 100}
    rule = {"expr": "low", "keep": 0.25}
    output = run(data, {"a": "optional int", "y": "int"}, features, label="y", downsample=rule)
    weights = output.to_matrix()[2].tolist()
    assert (weights.count(1), set(weights)) == (50, {1, 4})


def test_its_condition_leaves_a_hashed_column_hidden(downsampled):
    output = downsampled({"user": [{"hash": 10}]}, downsample=RULE | {"expr": "user == 1"})
    assert output.manifest.hashed == ("user",)
    assert is_near(output.splits["train"] - (TRAIN.user != 1).sum(), (TRAIN.user == 1).sum())
    output.verify()


def test_a_condition_that_matches_nothing_gets_a_warning(downsampled):
    output = downsampled(downsample=RULE | {"expr": "user == 99"})
    assert "downsample left out no row" in output.manifest.warnings[0]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"downsample": RULE | {"keep": 0}}, "keep is a share above 0"),
        ({"downsample": RULE | {"keep": 10}}, "keep"),
        ({"downsample": RULE | {"expr": "x + 1"}}, "downsample: expr gives a float, and no bool"),
        ({"downsample": RULE | {"expr": "not cliked"}}, 'downsample: .*Did you mean "clicked"'),
        (
            {
                "features": {"te": {"from": "user", "ops": ["target_encode"]}},
                "downsample": RULE | {"expr": "te < 0.1"},
            },
            "can't use target_encode",
        ),
        ({"label": None}, "downsample: it needs a label"),
    ],
)
def test_mistakes(downsampled, more, words):
    with pytest.raises(skewless.JobError, match=words):
        downsampled(**more)
