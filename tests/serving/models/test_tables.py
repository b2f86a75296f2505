"""Each model of a table agrees with its own predict, on 20,000 rows."""

import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
import xgboost
from lightgbm import LGBMClassifier, LGBMRanker, LGBMRegressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    QuantileTransformer,
    StandardScaler,
)
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRanker, XGBRegressor, XGBRFRegressor

import skewless
from skewless.runtime.description import MATRIX
from skewless.serving.models import kinds
from skewless.training.matrix import column_names
from skewless.transforms.onnx.session import open_session

pytestmark = [pytest.mark.without_beam, pytest.mark.filterwarnings("ignore")]
TRAINED = 2000
LGB = {"n_estimators": 8, "verbose": -1, "n_jobs": 1, "min_data_per_group": 5}
XGB = {"n_estimators": 8, "n_jobs": 1}
HIST = {"max_iter": 5}
TARGETS = {
    "real": lambda y: y,
    "large": lambda y: y * 1e5,
    "positive": lambda y: np.exp(y / 3),
    "share": lambda y: 1 / (1 + np.exp(-y)),
    "binary": lambda y: (y > 0) * 1,
    "three": lambda y: np.digitize(y, [-1, 1]),
    "pair": lambda y: np.stack([y, y**2], 1),
    "tags": lambda y: np.stack([y > 0, abs(y) > 1], 1) * 1,
}


@pytest.fixture(scope="module")
def data(table):
    """With gaps, as a preprocessing_fn may leave, and with ids that training doesn't see."""
    X, y = table.to_matrix()
    gaps = X.assign(x=X["x"].mask(X.index % 7 == 0))
    gaps.loc[TRAINED::11, "sparse"] = np.nan
    gaps.loc[TRAINED::13, "shop"] = 90
    gaps.loc[TRAINED::17, "stops"] = 3
    return X, gaps, y.to_numpy(np.float64)


def assert_agrees(table, model, X, expected=None):
    """`X` is a DataFrame with the matrix's names. Returns the converted model."""
    if expected is None:
        expected = getattr(model, "predict_proba", model.predict)(X)
    converted, names = (
        kinds.to_onnx(kinds.opened(model, ""), table._files),
        column_names(table._files),
    )
    onnx.checker.check_model(converted.graph)
    matrix = X[[names[column] for column in converted.columns]].astype(np.float64).to_numpy()
    session = open_session(converted.graph.SerializeToString())
    (found,) = session.run(["predictions"], {MATRIX: matrix})
    for values in (found, converted.native({MATRIX: matrix})["predictions"]):
        assert values.shape == expected.shape
        np.testing.assert_allclose(
            values, expected, rtol=1e-6 * (expected.dtype == np.float32), atol=1e-5
        )
    assert session.run(None, {MATRIX: matrix[:0]})[0].shape == (0, *expected.shape[1:])
    return converted


def fitted(model, X, y, **options):
    return model.fit(X[:TRAINED], y[:TRAINED], **options)


def named(value):
    if not hasattr(value, "get_params"):
        return None
    return f"{type(value).__name__}-{getattr(value, 'objective', getattr(value, 'loss', ''))}"


RF = {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}
BOOSTED = [
    (LGBMClassifier(**LGB), "binary"),
    (LGBMClassifier(**LGB), "three"),
    (LGBMClassifier(**LGB, sigmoid=0.6, zero_as_missing=True), "binary"),
    (LGBMClassifier(**LGB, objective="multiclassova", sigmoid=2), "three"),
    (LGBMClassifier(**LGB, **RF), "three"),
    (LGBMClassifier(**LGB, objective="cross_entropy", use_missing=False), "binary"),
    (LGBMRegressor(**LGB, boosting_type="dart", drop_rate=0.5, skip_drop=0), "real"),
    (LGBMRegressor(**LGB, reg_sqrt=True), "real"),
    (LGBMRegressor(**LGB, min_child_samples=TRAINED), "real"),  # no split
    (LGBMRegressor(**LGB, objective="cross_entropy_lambda"), "share"),
    *[
        (LGBMRegressor(**LGB, objective=name, reg_sqrt=True), "positive")
        for name in ["l1", "huber", "fair", "quantile", "mape", "poisson", "gamma", "tweedie"]
    ],
    (XGBClassifier(**XGB), "binary"),
    (XGBClassifier(**XGB), "three"),
    (XGBClassifier(**XGB), "tags"),
    (XGBClassifier(**XGB, objective="multi:softmax", num_parallel_tree=2), "three"),
    (XGBClassifier(**XGB, multi_strategy="multi_output_tree"), "three"),
    (XGBClassifier(**XGB, objective="binary:hinge"), "binary"),
    (XGBRegressor(**XGB, booster="dart", rate_drop=0.5), "real"),
    (XGBRegressor(**XGB, tree_method="exact", gamma=30), "real"),  # pruned
    (XGBRegressor(**XGB, max_depth=0, max_leaves=1, grow_policy="lossguide"), "real"),
    (XGBRegressor(**XGB), "pair"),
    (XGBRegressor(**XGB, multi_strategy="multi_output_tree"), "pair"),
    (XGBRegressor(**XGB, objective="reg:quantileerror", quantile_alpha=[0.4, 0.5]), "real"),
    (XGBRegressor(**XGB, objective="reg:logistic"), "share"),
    (XGBRegressor(**XGB, objective="binary:logitraw"), "binary"),
    (XGBRFRegressor(**XGB), "real"),
    *[
        (XGBRegressor(**XGB, objective=name), "positive")
        for name in [
            "reg:squaredlogerror",
            "reg:pseudohubererror",
            "reg:absoluteerror",
            "count:poisson",
            "reg:gamma",
            "reg:tweedie",
            "survival:cox",
        ]
    ],
    (HistGradientBoostingClassifier(**HIST), "binary"),
    (HistGradientBoostingClassifier(**HIST, categorical_features=["stops", "shop"]), "three"),
    (HistGradientBoostingRegressor(**HIST, loss="quantile", quantile=0.3), "real"),
    (HistGradientBoostingRegressor(**HIST, loss="poisson"), "positive"),
    (HistGradientBoostingRegressor(**HIST, loss="gamma", min_samples_leaf=TRAINED), "positive"),
]


@pytest.mark.parametrize(("model", "target"), BOOSTED, ids=named)
def test_a_booster_agrees_with_its_own_predict(table, data, model, target):
    _, X, y = data
    assert_agrees(table, fitted(model, X, TARGETS[target](y)), X)


def test_rankers_and_a_missing_value_of_the_users(table, data):
    full, X, y = data
    for ranker in (LGBMRanker(**LGB), XGBRanker(**XGB)):
        assert_agrees(table, fitted(ranker, X, TARGETS["three"](y), group=[20] * 100), X)
    assert_agrees(table, fitted(XGBRegressor(**XGB, missing=1.5), full, y), X)


def test_ids_that_are_named_as_categories(table, data):
    _, X, y = data
    X = X.assign(shop=X["shop"].mask(X.index % 19 == 0))
    assert_agrees(table, fitted(LGBMRegressor(**LGB), X, y, categorical_feature=["shop"]), X)
    types = ["c" if name == "shop" else "q" for name in X]
    model = XGBRegressor(**XGB, feature_types=types, enable_categorical=True)
    assert_agrees(table, fitted(model, X.to_numpy(), y), X, model.predict(X.to_numpy()))


@pytest.mark.parametrize(
    ("model", "ordered"),
    [
        (LGBMRegressor(**LGB), False),
        (LGBMRegressor(**LGB), True),
        (XGBRegressor(**XGB, enable_categorical=True), False),
        (XGBRegressor(**XGB, enable_categorical=True, max_cat_to_onehot=10), False),
        (GridSearchCV(LGBMRegressor(**LGB), {"num_leaves": [9]}, cv=2), False),
        (HistGradientBoostingRegressor(**HIST), False),
    ],
    ids=named,
)
def test_pandas_categories_are_values_and_not_codes(table, data, model, ordered):
    _, X, y = data
    known = {"shop": range(80, 4, -1), "stops": [7, -7, 0, 14, 28, 21]}
    X = X[["stops", "x", "shop"]]
    seen = X.assign(
        **{
            name: pd.Categorical(X[name].where(X[name].isin(values)), values, ordered)
            for name, values in known.items()
        }
    )
    assert_agrees(table, fitted(model, seen, y), X, model.predict(seen))


def test_lightgbms_categories_go_to_their_own_columns_or_are_refused(table, data):
    X, _, y = data
    X = X[["city=서울", "stops", "shop"]].assign(time=5)
    seen = X.astype({"time": "category", "stops": "category"})  # one of them is constant
    for named in ("auto", ["stops", "shop", "time"]):
        model = fitted(LGBMRegressor(**LGB), seen, y, categorical_feature=named)
        assert_agrees(table, model, X, model.predict(seen))
    seen = X.astype({"stops": "category"})
    model = fitted(LGBMRegressor(**LGB), seen, y, categorical_feature=["city=서울"])
    with pytest.raises(skewless.JobError, match="doesn't record which they are"):
        kinds.to_onnx(model, table._files)


def test_early_stopping_counts_as_it_does_in_predict(table, data, tmp_path):
    _, X, y = data
    held, fast = (X[-500:], y[-500:]), {"n_estimators": 50, "learning_rate": 0.9}
    model = fitted(XGBRegressor(**XGB | fast, early_stopping_rounds=3), X, y, eval_set=[held])
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    model.save_model(tmp_path / "model.ubj")
    for given in (model, tmp_path / "model.ubj"):
        assert_agrees(table, given, X, model.predict(X))
    assert_agrees(table, model.get_booster(), X, model.get_booster().predict(xgboost.DMatrix(X)))
    booster = lightgbm.train(
        LGB | fast,
        lightgbm.Dataset(X[:TRAINED], y[:TRAINED]),
        valid_sets=[lightgbm.Dataset(*held)],
        callbacks=[lightgbm.early_stopping(3, verbose=False)],
        keep_training_booster=True,
    )
    assert booster.best_iteration < booster.current_iteration()
    assert_agrees(table, booster, X)


@pytest.mark.parametrize(
    "model", [LGBMRegressor(**LGB), XGBRegressor(**XGB), HistGradientBoostingRegressor(**HIST)]
)
def test_values_on_and_around_the_thresholds(table, data, model):
    X, _, y = data
    graph = kinds.to_onnx(fitted(model, X, y), table._files).graph.graph
    (node,) = (node for node in graph.node if node.op_type == "TreeEnsemble")
    found = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    thresholds = onnx.numpy_helper.to_array(found["nodes_splits"])
    narrow = thresholds.astype(np.float32)
    values = [np.nextafter(t, t + way) for t in (thresholds, narrow) for way in (-1e9, 0, 1e9)]
    columns = np.tile(found["nodes_featureids"], len(values) * 5)
    cells = X[: len(columns)].to_numpy(np.float64, copy=True)
    cells[range(len(cells)), columns] = np.tile(np.concatenate(values), 5)
    assert_agrees(table, model, pd.DataFrame(cells, columns=X.columns))


def test_a_tree_that_is_deeper_than_pythons_stack(table, data):
    X, depth = data[0][["time"]], 1200
    splits = {
        "split_feature": [0] * depth,
        "threshold": 1_700_000_000.5 + np.arange(depth),
        "decision_type": [2] * depth,
        "left_child": ~np.arange(depth),
        "right_child": [*range(1, depth), ~depth],
        "leaf_value": range(depth + 1),
    }
    lines = [f"{key}={' '.join(map(str, values))}" for key, values in splits.items()]
    header = """tree num_class=1 num_tree_per_iteration=1 label_index=0 max_feature_idx=0
        objective=regression feature_names=time feature_infos=[0:1] Tree=0 num_cat=0"""
    text = "\n".join([*header.split(), f"num_leaves={depth + 1}", *lines, "", "end of trees\n"])
    expected = np.minimum(X["time"] - 1_700_000_000, depth).to_numpy(np.float64)
    assert_agrees(table, lightgbm.Booster(model_str=text), X, expected)


def by_name(unknown="ignore", **options):
    encoder = OneHotEncoder(handle_unknown=unknown)
    parts = [("ids", encoder, ["stops"]), ("scaled", StandardScaler(), ["time", "x"])]
    return ColumnTransformer(
        [*parts, ("none", "drop", ["shop"])], remainder="passthrough", **options
    )


FOREST = {"n_estimators": 10, "random_state": 0}
ESTIMATORS = [
    (LinearRegression(), "pair"),
    (make_pipeline(StandardScaler(), LogisticRegression()), "binary"),
    (make_pipeline(by_name(), LogisticRegression()), "three"),
    (make_pipeline(StandardScaler(), PCA(3), MLPClassifier(8, max_iter=5)), "three"),
    (RandomForestClassifier(**FOREST), "three"),
    (make_pipeline(StandardScaler(), RandomForestRegressor(**FOREST)), "real"),
    (GradientBoostingClassifier(**FOREST), "binary"),
    (GradientBoostingRegressor(**FOREST), "large"),
    (RandomForestRegressor(**FOREST, max_depth=5), "large"),
    (ExtraTreesClassifier(**FOREST, max_depth=5), "binary"),
    (DecisionTreeRegressor(max_depth=5), "pair"),
    (VotingClassifier([("a", DecisionTreeClassifier(max_depth=3))], voting="soft"), "three"),
    (CalibratedClassifierCV(RandomForestClassifier(**FOREST, max_depth=5), cv=2), "binary"),
    (make_pipeline(by_name(), HistGradientBoostingClassifier(**HIST)), "binary"),
    (make_pipeline(StandardScaler().set_output(transform="pandas"), XGBRegressor(**XGB)), "real"),
    (make_pipeline(by_name(sparse_threshold=1), XGBClassifier(**XGB)), "binary"),
    (make_pipeline(by_name(sparse_threshold=1), LGBMClassifier(**LGB)), "binary"),
    (GridSearchCV(LGBMClassifier(**LGB), {"num_leaves": [3, 5]}, cv=2), "three"),
]


@pytest.mark.parametrize(("model", "target"), ESTIMATORS, ids=named)
def test_an_estimator_agrees_with_its_own_predict(table, data, model, target):
    X, _, y = data
    assert_agrees(table, fitted(model, X, TARGETS[target](y)), X)


def test_steps_before_an_ensemble_of_trees_keep_their_precision(table, data):
    X, _, y = data
    trees = VotingClassifier([("a", RandomForestClassifier(**FOREST))], voting="soft")
    model = make_pipeline(StandardScaler(), trees)
    assert_agrees(table, fitted(model, X, TARGETS["binary"](y)), X)


def test_xgboost_keeps_categories_that_float32_would_round(table, data):
    X, _, y = data
    X = X[["x"]].assign(time=(1_700_000_001 + (y > 0) * 2 + (y > 1)).astype("int64"))
    X = X.astype({"time": "category"})
    assert_agrees(table, fitted(XGBRegressor(**XGB, enable_categorical=True), X, y), X)


def test_clusters_of_float32_columns(table, data):
    X = data[0][["x"]]
    assert_agrees(table, KMeans(3, random_state=0).fit(X), X)


@pytest.mark.parametrize("encode", ["onehot", "onehot-dense", "ordinal"])
def test_bins_keep_their_exact_edges(table, data, encode):
    X, _, y = data
    model = make_pipeline(KBinsDiscretizer(encode=encode), LinearRegression())
    assert_agrees(table, fitted(model, X, y), X)


def test_a_tie_of_a_forests_votes_goes_to_its_own_class(table, data):
    X, _, y = data
    model = fitted(RandomForestClassifier(20, random_state=0), X, TARGETS["binary"](y))
    session = open_session(kinds.to_onnx(model, table._files).graph.SerializeToString())
    (found,) = session.run(None, {MATRIX: X.to_numpy(np.float64)})
    assert (model.predict_proba(X) == 0.5).any()
    np.testing.assert_array_equal(found.argmax(1), model.predict(X))


def test_a_forest_takes_gaps_and_follows_a_scaler_in_float32(table, data):
    X, gaps, y = data
    assert_agrees(table, fitted(RandomForestRegressor(**FOREST), gaps, y), gaps)
    X = X[["x", "shop"]]
    model = make_pipeline(StandardScaler(), DecisionTreeRegressor(random_state=0))
    assert_agrees(table, model.fit(X[::2], y[::2]), X)


@pytest.mark.parametrize(
    ("last", "classes"),
    [(LinearSVC(), np.array([2, 5, 7])), (RidgeClassifier(), np.array([*"abc"]))],
)
def test_a_classifier_with_no_probabilities_gives_1_to_its_class(table, data, last, classes):
    X, _, y = data
    model = fitted(make_pipeline(by_name(), last), X, classes[TARGETS["three"](y)])
    converted = assert_agrees(table, model, X, (model.predict(X)[:, None] == classes) * 1.0)
    assert converted.class_values == classes.tolist()


def test_columns_are_matched_by_name_or_else_by_width(table, data):
    X, _, y = data
    for model in (LGBMRegressor(**LGB), XGBRegressor(**XGB), LinearRegression()):
        some = X[["city=서울", "x", "city=New_York"]]
        assert assert_agrees(table, fitted(model, some, y), some).features == ["city", "x"]
        for bare in (X.to_numpy(), pd.DataFrame(X.to_numpy())):
            assert_agrees(table, fitted(model, bare, y), X, model.predict(bare))
        for wrong, message in [
            (some.to_numpy(), "takes 3 columns and doesn't know their names.* has 9"),
            (X.rename(columns={"stops": "stop"}), '"stop", which the matrix.*mean "stops"'),
            (X.assign(y=y), '"y", which is a label'),
        ]:
            with pytest.raises(skewless.JobError, match=message):
                kinds.to_onnx(fitted(model, wrong, y), table._files)


TREE = DecisionTreeClassifier(max_depth=3)
SCALED_TREE = make_pipeline(StandardScaler(), TREE)


def squared(y, predicted):
    return predicted - y, np.ones_like(y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LGBMRegressor(**LGB, objective=squared), 'objective "custom"'),
        (LGBMRegressor(**LGB, linear_tree=True), "linear_tree"),
        (LGBMClassifier(**LGB, pred_early_stop=True), "pred_early_stop"),
        (XGBRegressor(**XGB, objective=squared), 'custom objective "squared"'),
        (XGBRegressor(**XGB, booster="gblinear"), "gblinear"),
        (XGBClassifier(**XGB, objective="binary:logitraw"), "binary:logitraw"),
        (CalibratedClassifierCV(LGBMClassifier(**LGB), cv=2), "LGBMClassifier inside a Calibrated"),
        (make_pipeline(FunctionTransformer(np.abs), LinearRegression()), "FunctionTransformer"),
        (make_pipeline(by_name("error"), LinearRegression()), "handle_unknown"),
        (KNeighborsClassifier(), "KNeighborsClassifier, which looks for nearest neighbours"),
        (
            make_pipeline(QuantileTransformer(), LinearRegression()),
            "QuantileTransformer.*quantile_",
        ),
        (CalibratedClassifierCV(SCALED_TREE, cv=2), "Pipeline with trees inside a Calibrated"),
        (
            VotingClassifier([("a", SCALED_TREE)], voting="soft"),
            "inside a VotingClassifier.*before the ensemble",
        ),
        (VotingClassifier([("a", TREE)]), 'hard votes of trees.*voting="soft"'),
        (StackingClassifier([("a", TREE)], final_estimator=TREE, cv=2), "that ends in trees"),
        (StandardScaler(), "StandardScaler, which has no predict"),
    ],
)
def test_what_cant_be_honoured_is_refused_by_name(table, data, model, message):
    X, _, y = data
    with pytest.raises(skewless.JobError, match=message):
        kinds.to_onnx(fitted(model, X, TARGETS["binary"](y)), table._files)


def test_categories_of_text_and_what_is_no_fitted_model_are_refused(table, data):
    X, _, y = data
    X = X.assign(stops=X["stops"].astype(str).astype("category"))
    xgb, hist = XGBRegressor(**XGB, enable_categorical=True), HistGradientBoostingRegressor(**HIST)
    for model in (LGBMRegressor(**LGB), xgb, hist):
        with pytest.raises(skewless.JobError, match="that is not fitted"):
            kinds.opened(model, "")
        with pytest.raises(skewless.JobError, match='category "-7", which is text'):
            kinds.to_onnx(fitted(model, X, y), table._files)
    with pytest.raises(skewless.JobError, match=r"is a xgboost\.core\.DMatrix\. Give a model"):
        kinds.opened(xgboost.DMatrix(y[:, None]), "")
