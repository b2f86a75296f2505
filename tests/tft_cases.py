"""A call of each public analyzer and mapper of tf.Transform, in each of its forms.

A case gets the public function that it stands under, and the columns. What it returns is either
a value for each row, or `Whole`: results for the whole dataset.
"""

import types

import apache_beam as beam
import numpy as np
import tensorflow as tf
import tensorflow_transform as tft

SCHEMA = {
    "fare": "float",
    "miles": "float",
    "tip": "optional float",
    "stops": "int",
    "city": "string",
    "note": "string",
    "tags": "list of string",
    "scores": "list of float",
    "weight": "float",
    "paid": "int",
}
SPECS = {
    **dict.fromkeys(["fare", "miles", "weight"], tf.io.FixedLenFeature([], tf.float32)),
    **dict.fromkeys(["stops", "paid"], tf.io.FixedLenFeature([], tf.int64)),
    **dict.fromkeys(["city", "note"], tf.io.FixedLenFeature([], tf.string)),
    **dict.fromkeys(["tip", "scores"], tf.io.VarLenFeature(tf.float32)),
    "tags": tf.io.VarLenFeature(tf.string),
}
CITIES = ["Seoul", "New York", "Lagos", "부산", "Oslo", "Lima"]
NOTES = ["-", "a b", "line\nbreak", "cr\r", "é", "x", "y", "z", " ", "10", "9"]


def rows(count, seed, cities=CITIES):
    """With many equal values, tokens with equal counts, gaps and empty lists."""
    rng = np.random.default_rng(seed)
    return [
        {
            "fare": round(rng.lognormal(2, 0.6) * 2) / 2,
            "miles": float(np.float32(rng.normal(5, 2))),
            "tip": None if rng.random() < 0.3 else float(rng.integers(-2, 9)),
            "stops": int(rng.integers(-3, 12)),
            "city": cities[min(row % 8, len(cities) - 1)],
            "note": NOTES[row % len(NOTES)],
            "tags": [f"t{n}" for n in rng.zipf(1.5, rng.integers(0, 5)) % 40],
            "scores": (rng.integers(0, 20, rng.integers(0, 4)) / 4).tolist(),
            "weight": float(rng.integers(0, 9) / 4),
            "paid": int(rng.random() < 0.2 + row % 8 / 12),
        }
        for row in range(count)
    ]


def as_instance(row):
    """As tf.Transform takes it."""
    return row | {"tip": [] if row["tip"] is None else [row["tip"]]}


class Whole(tuple):
    pass


def whole(result):
    return Whole(tf.nest.flatten(result))


def function_of(cases):
    def preprocessing_fn(inputs):
        x, outputs = _columns(inputs), {}
        for name, form, case in listed(cases):
            result = case(public(name), x)
            for position, part in enumerate(result if isinstance(result, tuple) else [result]):
                if isinstance(result, Whole):
                    sizes = tf.fill(tf.shape(x.fare), tf.size(part, tf.int64))
                    repeated = tf.tile(tf.reshape(part, [-1]), tf.shape(x.fare))
                    part = tf.RaggedTensor.from_row_lengths(repeated, sizes, validate=False)
                if part.dtype == tf.float64:
                    part = tf.cast(part, tf.float32)
                outputs[f"{name} {form} {position}"] = part
        return outputs

    return preprocessing_fn


def listed(cases):
    return [(name, form, case) for name, forms in cases.items() for form, case in forms.items()]


def public(name):
    return getattr(tft, name, None) or getattr(tft.experimental, name)


def _columns(inputs):
    x = types.SimpleNamespace(**inputs)
    x.note = tf.strings.regex_replace(x.note, "-", "")  # an empty cell would be missing
    x.pair = tf.stack([x.fare, x.miles], 1)
    x.triple = tf.stack([x.fare, x.miles, x.weight], 1)
    x.ragged = tf.RaggedTensor.from_sparse(x.scores)
    x.wide = tf.SparseTensor(x.scores.indices, x.scores.values, [x.scores.dense_shape[0], 3])
    x.score_city = x.scores.with_values(tf.gather(x.city, x.scores.indices[:, 0]))
    x.ids = x.tags.with_values(tf.strings.to_hash_bucket_fast(x.tags.values, 7))
    return x


def _reductions(*forms):
    cases = {
        "floats": lambda f, x: whole(f(x.fare)),
        "ints": lambda f, x: whole(f(x.stops)),
        "sparse": lambda f, x: whole(f(x.tip)),
        "ragged": lambda f, x: whole(f(x.ragged)),
        "elementwise": lambda f, x: whole(f(x.pair, reduce_instance_dims=False)),
        "sparse elementwise": lambda f, x: whole(f(x.wide, reduce_instance_dims=False)),
    }
    return {form: cases[form] for form in forms or cases}


_SCALINGS = {
    "floats": lambda f, x: f(x.fare),
    "sparse": lambda f, x: f(x.tip),
    "elementwise": lambda f, x: f(x.pair, elementwise=True),
}
_BY_KEY = {
    "floats": lambda f, x: f(x.fare, x.city),
    "sparse": lambda f, x: f(x.scores, x.score_city),
    "elementwise": lambda f, x: f(x.pair, x.city, elementwise=True),
    "file": lambda f, x: f(x.miles, x.city, key_vocabulary_filename=f.__name__),
}


def _vocabulary(column, name, **options):
    def case(f, x):
        given = {k: v(x) if k in ("weights", "labels") else v for k, v in options.items()}
        f(getattr(x, column), vocab_filename=name, **given)
        return whole(tft.experimental.get_vocabulary_size_by_name(name))

    return case


def _three_phases(f, x):
    centred = x.miles - tft.mean(x.miles)
    buckets = tft.bucketize(centred * centred, 5)
    return f(buckets, vocab_filename="phases")


def _annotated(annotate):
    def case(f, x):
        tensor = tf.SparseTensor(x.wide.indices, x.wide.values + 1, x.wide.dense_shape)
        annotate(f, tensor)
        return tensor

    return case


def _tracked_table(f, x):
    entries = tf.lookup.KeyValueTensorInitializer
    table = f(lambda: tf.lookup.StaticHashTable(entries(["Oslo", "Lima"], [1.0, 5.0]), 0.0))
    return tft.scale_to_z_score(table.lookup(x.city))


def _named_asset(f, x):
    f("another name", "cities")
    return x.paid + 0


ONE_PASS = {
    "min": _reductions(),
    "max": _reductions("floats", "ints", "sparse elementwise"),
    "sum": _reductions(),
    "size": _reductions("floats", "sparse", "elementwise"),
    "mean": _reductions(),
    "var": _reductions("floats", "ints", "sparse elementwise"),
    "tukey_location": _reductions("floats", "elementwise"),
    "tukey_scale": _reductions("sparse"),
    "tukey_h_params": _reductions("floats"),
    "quantiles": {
        "ties": lambda f, x: whole(f(x.fare, 10, 0.001)),
        "ints": lambda f, x: whole(f(x.stops, 4, 0.001)),
        "weighted": lambda f, x: whole(f(x.miles, 5, 0.001, weights=x.weight)),
        "elementwise": lambda f, x: whole(f(x.pair, 3, 0.001, reduce_instance_dims=False)),
    },
    "histogram": {
        "given": lambda f, x: whole(f(x.stops, [0, 2.5, 7])),
        "categorical": lambda f, x: whole(f(x.city, categorical=True)),
    },
    "covariance": {"floats": lambda f, x: whole(f(x.triple, tf.float32))},
    "pca": {"floats": lambda f, x: whole(f(x.triple, 2, tf.float64))},
    "count_per_key": {
        "strings": lambda f, x: whole(f(x.note)),
        "ints": lambda f, x: whole(f(x.stops)),
        "file": lambda f, x: (f(x.tags, "tag_counts"), x.paid + 0)[1],
    },
    "vocabulary": {
        "odd tokens": _vocabulary("note", "notes"),
        "records": _vocabulary("note", "in_records", file_format="tfrecord_gzip"),
        "top k": _vocabulary("tags", "top", top_k=17, store_frequency=True),
        "threshold": _vocabulary("tags", "common", frequency_threshold=5),
        "none kept": _vocabulary("city", "none", frequency_threshold=10_000),
        "ints": _vocabulary("stops", "stops", store_frequency=True, file_format="tfrecord_gzip"),
        "weights": _vocabulary("city", "heavy", weights=lambda x: x.weight, store_frequency=True),
        "int weights": _vocabulary("note", "signed", weights=lambda x: x.stops, top_k=5),
        "reserved": _vocabulary("tags", "kept", reserved_tokens=["<pad>", "t2"], top_k=4),
        "shuffled": _vocabulary("tags", "shuffled", fingerprint_shuffle=True),
    },
    "compute_and_apply_vocabulary": {
        "buckets": lambda f, x: f(x.city, top_k=4, num_oov_buckets=3, vocab_filename="cities"),
        "unnamed": lambda f, x: f(x.tags, default_value=-5, top_k=9),
        "counts": lambda f, x: f(x.city, store_frequency=True, reserved_tokens=["?"]),
    },
    "apply_vocabulary": {
        "shared": lambda f, x: f(x.note, tft.vocabulary(tf.concat([x.city, x.note], 0)))
    },
    "scale_to_0_1": _SCALINGS | {"ragged": lambda f, x: f(x.ragged)},
    "scale_by_min_max": {"range": lambda f, x: f(x.stops, -1, 3)},
    "scale_to_z_score": _SCALINGS | {"ints": lambda f, x: f(x.stops)},
    "scale_to_gaussian": _SCALINGS,
    "scale_to_0_1_per_key": _BY_KEY,
    "scale_by_min_max_per_key": {"range": lambda f, x: f(x.stops, x.note, -1, 3)},
    "scale_to_z_score_per_key": _BY_KEY,
    "bucketize": {
        "ties": lambda f, x: f(x.fare, 10),
        "sparse": lambda f, x: f(x.tip, 4),
        "weighted": lambda f, x: f(x.miles, 3, weights=x.weight),
        "elementwise": lambda f, x: f(x.pair, 4, elementwise=True),
    },
    "bucketize_per_key": {
        "floats": lambda f, x: f(x.miles, x.city, 4),
        "weighted": lambda f, x: f(x.fare, x.note, 3, weights=x.weight + 1),
    },
    "apply_buckets": {"given": lambda f, x: f(x.fare, [[5.0, 7.5]])},
    "apply_buckets_with_interpolation": {
        "quantiles": lambda f, x: f(x.miles, tft.quantiles(x.miles, 8, 0.001))
    },
    "tfidf": {"ids": lambda f, x: f(x.ids, 7)},
    "idf": {"ids": lambda f, x: f(x.ids, 7)},
    "document_frequency": {"ids": lambda f, x: f(x.ids, 7)},
    "get_vocabulary_size_by_name": {"of ids": lambda f, x: whole(f("cities"))},
    "get_num_buckets_for_transformed_feature": {
        "ids": lambda f, x: whole(f(tft.compute_and_apply_vocabulary(x.tags, num_oov_buckets=2)))
    },
    "apply_pyfunc": {
        "floats": lambda f, x: tf.reshape(f(np.cbrt, tf.float32, False, None, x.fare), [-1])
    },
    "hash_strings": {"strings": lambda f, x: f(x.note, 11)},
    "ngrams": {"lists": lambda f, x: f(x.tags, (1, 2), "+")},
    "bag_of_words": {"lists": lambda f, x: f(x.tags, (1, 2), "+")},
    "word_count": {"lists": lambda f, x: f(x.tags)},
    "deduplicate_tensor_per_row": {"lists": lambda f, x: f(x.tags)},
    "segment_indices": {"lists": lambda f, x: x.tags.with_values(f(x.tags.indices[:, 0]))},
    "sparse_tensor_left_align": {
        "lists": lambda f, x: f(tf.sparse.retain(x.scores, x.scores.values > 2))
    },
    "sparse_tensor_to_dense_with_shape": {"lists": lambda f, x: f(x.scores, [None, 3], -1.0)},
    "annotate_sparse_output_shape": {"sparse": _annotated(lambda f, tensor: f(tensor, [3]))},
    "annotate_true_sparse_output": {"sparse": _annotated(lambda f, tensor: f(tensor))},
    "make_and_track_object": {"table": _tracked_table},
    "annotate_asset": {"name": _named_asset},
}

SEVERAL_PASSES = {
    "histogram": {"even": lambda f, x: whole(f(x.fare))},
    "estimated_probability_density": {
        "numbers": lambda f, x: f(x.fare, 5),
        "categorical": lambda f, x: f(x.city, categorical=True),
    },
    "compute_and_apply_vocabulary": {
        "three phases": _three_phases,
        "then scaled": lambda f, x: tft.scale_to_z_score(f(x.stops, vocab_filename="then")),
        "then tfidf": lambda f, x: tft.tfidf(f(x.tags, top_k=5, num_oov_buckets=1), 6),
    },
}


class _Longest(beam.PTransform):
    def expand(self, batches):
        lengths = batches | beam.FlatMap(lambda batch: map(len, batch[0]))
        return lengths | beam.CombineGlobally(lambda some: max(some, default=0))


THROUGH_BEAM = {
    "vocabulary": {
        "labels": _vocabulary("city", "informative", labels=lambda x: x.paid, top_k=3),
        "coverage": _vocabulary("tags", "covered", top_k=2, coverage_top_k=1, key_fn=len),
    },
    "ptransform_analyzer": {"own": lambda f, x: whole(f([x.note], _Longest(), [tf.int64], [[]]))},
    "approximate_vocabulary": {
        "top k": lambda f, x: tft.apply_vocabulary(x.tags, f(x.tags, 40, vocab_filename="roughly"))
    },
    "compute_and_apply_approximate_vocabulary": {
        "top k": lambda f, x: f(x.city, top_k=9, vocab_filename="rough cities")
    },
}
