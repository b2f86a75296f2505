"""Each signature of a SavedModel, and an ONNX file, give the features of brute force."""

import re

import keras
import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

import skewless
from history_cases import DAY, FEATURES, START, Case, assert_features
from skewless.columns.arrays import arrow_type
from skewless.runtime.description import EXAMPLES, TEXT, TYPED, Description
from skewless.runtime.requests import as_request, as_tensors, spelled
from skewless.storage.disk import LocalPath
from skewless.transforms.onnx.lists import upto
from skewless.transforms.onnx.rules import RULES

ONNX = "onnx"
WAYS = (TYPED, TEXT, EXAMPLES, ONNX)
NOW = START + 50 * DAY
NO_EVENTS = {"paid_at": NOW, "bought": [], "seen": [], "disputes": []}


class Served:
    """An export in plain TensorFlow or plain onnxruntime."""

    def __init__(self, output, folder, format, model=None, **options):
        output.export(model, folder, format=format, **options)
        self.folder, self.columns = folder, Description.read(LocalPath(str(folder))).input_columns
        load = onnxruntime.InferenceSession if format == ONNX else tf.saved_model.load
        self.model = load(str(folder / "model.onnx" if format == ONNX else folder))

    def request(self, way, rows):
        def cell(row, name):
            table, dot, column = name.partition(".")
            items = [event[column] for event in row[table]] if dot else [row[name]]
            items = [int(item) if isinstance(item, bool) else item for item in items]
            return items if dot else items[0]

        arrays = {}
        for name, column in self.columns.items():
            values = pa.array([cell(row, name) for row in rows], arrow_type(column.kind))
            arrays[name] = spelled(values, column.kind, column.spelling) if way == TEXT else values
        return as_request(
            *((TYPED, arrays, self.columns, str) if way == ONNX else (way, arrays, self.columns))
        )

    def answer(self, way, request):
        if way != ONNX:
            tensors = self.model.signatures[way](**as_tensors(request))
            return {name: tensor.numpy() for name, tensor in tensors.items()}
        names = [output.name for output in self.model.get_outputs()]
        return dict(zip(names, self.model.run(None, request), strict=True))

    def __call__(self, way, rows):
        return self.answer(way, self.request(way, rows))


@pytest.fixture(scope="module")
def served(history, tmp_path_factory):
    folder = tmp_path_factory.mktemp("history_export")
    saved = Served(history[1], folder / "saved", "savedmodel")
    return dict.fromkeys(WAYS, saved) | {ONNX: Served(history[1], folder / "onnx", ONNX)}


def assert_rows(answer, expected):
    assert np.all(answer.get("valid", True))
    for row, wanted in enumerate(expected):
        assert_features({name: values[row] for name, values in answer.items()}, wanted, row)


def purchase(age, amount=1.0, items=1):
    return {"paid_at": NOW - age, "amount": amount, "items": items, "shop": "a"}


def dispute(**changes):
    return {"filed_at": NOW - 3 * DAY, "upheld": True, "fee": 2.0, "state": "open"} | changes


@pytest.mark.parametrize("way", WAYS)
def test_shuffled_and_future_events_give_the_features_of_brute_force(history, served, way):
    case, rng = history[0], np.random.default_rng(0)
    rows = case.rows[:150]
    requests = [
        row | {name: rng.permutation(own).tolist() for name, own in case.events_of(row).items()}
        for row in rows
    ]
    assert_rows(served[way](way, requests), map(case.expected, rows))


@pytest.mark.parametrize("way", WAYS)
def test_a_batch_may_have_no_event_at_all(served, way):
    expected = Case([], []).expected({"paid_at": NOW, "customer": None, "terminal": 0})
    assert_rows(served[way](way, [NO_EVENTS] * 2), [expected] * 2)


@pytest.mark.parametrize("way", WAYS)
def test_a_huge_amount_outside_a_window_leaves_its_sum_alone(served, way):
    """The amounts cancel, so their sum is 0.001 only in float64, and only without the huge one."""
    inside = [purchase(30, 1e8 + 0.001), purchase(20, -1e8)]
    outside = [purchase(8 * DAY, 1e30), purchase(-1, 1e30)]
    rows = [NO_EVENTS | {"bought": events} for events in (outside + inside, inside)]
    sums = served[way](way, rows)["bought_amount_sum"]
    assert sums.tolist() == [np.float32(1e8 + 0.001 - 1e8)] * 2


def test_an_onnx_file_takes_a_row_with_100_000_events(served):
    events = [purchase(1 + n // 2, n % 1000, n % 7) for n in range(100_000)]
    answer = served[ONNX](ONNX, [NO_EVENTS | {"bought": events}])
    expected = {"bought_amount_sum": 100 * sum(range(1000)), "bought_amount_distinct": 1000}
    assert_rows(answer, [expected | {"bought_items_count": 100_000, "bought_amount_last": 1}])


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"disputes": [dispute(fee=None), dispute()]}, "disputes.fee: an event has no value"),
        ({"disputes": [dispute(filed_at=None), dispute()]}, "an event has no time"),
        ({"disputes": [dispute(), dispute(filed_at=None)]}, "an event has no time in disputes"),
        ({"disputes": [dispute(upheld=2)]}, "disputes.upheld: this is not 0 or 1"),
        ({"bought": [purchase(5, items=2**53 + 1)]}, "bought.items: this is not an int below"),
        ({"bought": [purchase(5, items=2**53 - 1)] * 1025}, "a sum of ints is too large"),
        ({"paid_at": -(2**63), "bought": [purchase(5)]}, "paid_at: this time is outside"),
    ],
)
def test_a_bad_event_fails_a_request_or_in_onnx_only_its_row(served, changes, problem):
    good = NO_EVENTS | {"bought": [purchase(5, 3.0)], "disputes": [dispute(fee=9), dispute(fee=4)]}
    rows = [good, NO_EVENTS | changes, good]
    with pytest.raises(tf.errors.InvalidArgumentError, match=problem):
        served[TYPED](TYPED, rows)
    answer = served[ONNX](ONNX, rows)
    assert answer["valid"].tolist() == [True, False, True]
    assert [answer[name][::2].tolist() for name in ("bought_amount_sum", "fee")] == [[3, 3], [9, 9]]


@pytest.mark.parametrize("way", [TYPED, TEXT])
@pytest.mark.parametrize("cut", [np.s_[:, :1], np.s_[:1]])
def test_columns_of_other_sizes_are_not_broadcast(served, way, cut):
    request = served[way].request(way, [NO_EVENTS | {"bought": [purchase(1), purchase(2)]}] * 2)
    request["bought_amount"] = request["bought_amount"][cut]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"bought\.amount: it must be \[rows"):
        served[way].answer(way, request)


def test_an_example_that_is_written_by_hand(served):
    def answer(features):
        example = tf.train.Example()
        for name, values in features.items():
            kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
            getattr(example.features.feature[name], kind).value.extend(values)
        examples = np.array([example.SerializeToString()], object)
        return served[EXAMPLES].answer(EXAMPLES, {"examples": examples})

    features = {"paid_at": [NOW], "seen$count": [0], "disputes$count": [0], "bought$count": [2]}
    features |= {"bought.paid_at": [NOW - 1, NOW - 2], "bought.amount": [np.nan, 2.5]}
    features |= {"bought.items": [2**60, 7], "bought.items$missing": [1]}
    features |= {"bought.shop": [b"", b"a"]}
    expected = {"bought_amount_mean": 2.5, "bought_items_min": 2**60, "shop_last": "a"}
    assert_rows(answer(features), [expected])
    for wrong, problem in [
        ({name: x for name, x in features.items() if "bought" not in name}, "bought$count"),
        (features | {"bought.shop": [b"a"]}, "bought.shop: it needs as many values as bought$"),
        (
            features | {"bought.items$missing": [2]},
            "it takes positions among the events of its row",
        ),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=re.escape(problem)):
            answer(wrong)


def test_a_booster_s_export_has_only_the_table_that_it_uses(history, tmp_path):
    case, output = history
    names = ["risk", "fee"]
    model = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1)
    model.fit(*output.to_matrix("train", names))
    export = Served(output, tmp_path / "1", ONNX, model, decode=True)
    assert {name.partition(".")[0] for name in export.columns} == {"paid_at", "disputes"}
    rows = case.rows[:50]
    matrix = np.float32([[case.expected(row)[name] for name in names] for row in rows])
    answer = export(ONNX, list(map(case.request, rows)))
    np.testing.assert_allclose(
        answer["predictions"], model.predict_proba(pd.DataFrame(matrix, columns=names)), 1e-5
    )


@pytest.mark.parametrize("way", [TYPED, ONNX])
def test_a_network_takes_events(history, tmp_path, way):
    case, output = history
    ages = output.keras_inputs()["log_ages"]
    model = keras.Model({"log_ages": ages}, keras.layers.Dense(1)(ages))
    export = Served(output, tmp_path / "1", ONNX if way == ONNX else "savedmodel", model)
    assert {name.partition(".")[0] for name in export.columns} == {"paid_at", "bought"}
    rows = case.rows[:50]
    wanted = model({"log_ages": np.float32([case.expected(row)["log_ages"] for row in rows])})
    answer = export(way, list(map(case.request, rows)))
    np.testing.assert_allclose(answer["predictions"], wanted, 1e-5, 1e-5)


def test_made_up_events_find_a_file_that_orders_ties_in_another_way(tmp_path, monkeypatch):
    """With no sample, and a `where` that a made-up event passes only if it is made to."""
    state = {"from": "disputes.state", "ops": [{"within": "1h"}, {"pad": 4}]}
    case = Case(Case.seeded(0, 40).payments, [dispute(terminal_id=1, fee=17.0)])
    job = case.job(tmp_path, {"states": state, "fee": FEATURES["fee"]}, files=1)
    job["events"] = {"disputes": job["events"]["disputes"] | {"where": "fee == 17"}}
    job["output"]["sample_rows"] = 0
    output, union = skewless.run(job), RULES["DenseToDenseSetOperation"]

    def backward(*arguments):
        places, members, shape = union(*arguments)
        return [places, members[members.dim() - 1 - upto(members.dim())], shape]

    monkeypatch.setitem(RULES, "DenseToDenseSetOperation", backward)
    with pytest.raises(skewless.VerificationError, match=r'Feature "states".*made-up row'):
        output.export(None, tmp_path / "1", format=ONNX)
