"""A mistake in a plug-in, or in a job's use of one, gives an error that names it."""

import pytest

import skewless
from skewless.cli.main import main
from support import write_job

BROKEN = """\
import skewless, tensorflow as tf
class Nothing(skewless.Summary):
    def observe(self, observed): {observe}
    def merge(self, other): {merge}
class Mine(skewless.Op):
    name = "mine"
    size: int = 1
    def result(self, given): {result}
    def summary(self): {summary}
    def fit(self, summary): {fit}
    def apply(self, x, fitted): {apply}
"""
SOUND = {"observe": "pass", "result": "return given", "fit": "return {}", "apply": "return x"}
SOUND |= {"merge": "return self", "summary": "return Nothing()"}
TABLE = "tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(['1'], [5]), 0)"
IN_PYTHON = "lambda n: tf.ensure_shape(tf.numpy_function(abs, [n], tf.int64), [])"


@pytest.mark.parametrize(
    ("part", "code", "words"),
    [
        ("result", "return (", "mine.py:8: SyntaxError"),
        ("result", "return given.nope", "mine.py:8: AttributeError"),
        ("result", "pass", "its `result` gives no type"),
        (
            "result",
            "raise skewless.WrongInput('a cat', 'Get one.')",
            "mine needs a cat, but column",
        ),
        ("observe", "1 / 0", "mine.py:3: ZeroDivisionError: division by zero. Fix the plug-in."),
        ("result", "return given.with_base('float32')", 'type "float32". Did you mean "float"'),
        ("summary", "return Nothing", "`summary` must return an instance"),
        ("observe", "return Nothing()", "`observe` must change self"),
        ("merge", "return Nothing()", "`merge` must change self"),
        ("fit", "pass", "`fit` must return a dict"),
        ("fit", "return {'a': [b'x']}", 'gives "a", which JSON can\'t hold (Object of type bytes'),
        ("fit", "return {'a': skewless.Asset('text')}", "mine.py:10: TypeError: an Asset holds"),
        ("apply", f"return x.with_flat({TABLE}.lookup(x.tokens()))", "with fitted.table"),
        ("apply", f"return x.with_flat(tf.map_fn({IN_PYTHON}, x.flat))", "mine: `apply` calls Py"),
        ("apply", "return fitted['a']", "mine.py:11: KeyError: 'a'"),
        ("apply", "return x.flat", "`apply` must return Values"),
        ("apply", "return x.with_flat(x.floats())", "gives float64, but `result` says int"),
        ("apply", "return x.with_flat(x.flat[:, None])", "unless `result` says vector"),
        ("apply", "return x.with_flat(x.flat[:1])", "has 1 rows for 2 rows of input"),
    ],
)
def test_a_mistake_in_a_plugin_is_named(run, tmp_path, part, code, words):
    (tmp_path / "mine.py").write_text(BROKEN.format(**SOUND | {part: code}))
    with pytest.raises(skewless.JobError) as caught:
        run({"n": [1, 2]}, {"n": "int"}, {"n": ["mine"]}, plugins=[tmp_path / "mine.py"])
    assert words in str(caught.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("plugins", "op", "words"),
    [
        (["none.py"], "mine", "job.yaml:1: there is no Python file"),
        (["empty.py"], "mine", "empty.py defines no op"),
        (["mine.py", "twin.py"], "mine", 'two plug-in ops are named "mine"'),
        ("unfitted.py", "mine", "Op mine: it has `summary`, so it needs `fit` too"),
        ("mine.py", "mien", 'Did you mean "mine"?'),
        ("mine.py", {"mine": {"size": "big"}}, "mine.size must be a whole number"),
    ],
)
def test_a_mistake_about_a_plugin_is_named(tmp_path, capsys, plugins, op, words):
    (tmp_path / "empty.py").touch()
    (tmp_path / "unfitted.py").write_text(BROKEN.format(**SOUND).replace("def fit", "def fat"))
    for name in ("mine.py", "twin.py"):
        (tmp_path / name).write_text(BROKEN.format(**SOUND))
    job = {"plugins": plugins, "schema": {"n": "int"}, "features": {"n": [op]}}
    assert main(["run", str(write_job(tmp_path, job))]) == 2
    assert words in capsys.readouterr().err
