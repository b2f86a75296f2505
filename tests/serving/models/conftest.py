import numpy as np
import pytest

import skewless

ROWS = 20_000


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """An output whose matrix has floats, ids, ints above 2^24, zeros, and a one-hot vector."""
    rng = np.random.default_rng(0)
    shop, x = rng.integers(0, 90, ROWS), rng.normal(size=ROWS)
    data = {
        "x": x,
        "shop": shop,
        "city": rng.choice(["서울", "New York", "a,b"], ROWS),
        "time": 1_700_000_000 + rng.integers(0, 2000, ROWS),
        "sparse": rng.integers(-2, 3, ROWS) * 1.5,
        "stops": rng.integers(-1, 5, ROWS) * 7,
    }
    score = x + rng.normal(size=90)[shop] + (data["time"] % 2000 > 900) + (data["sparse"] == 0)
    data["y"] = score + (data["city"] == "서울") + data["stops"] % 3 - 2 + rng.normal(size=ROWS)
    job = {
        "schema": {"x": "float", "city": "string", "sparse": "float", "y": "float"}
        | dict.fromkeys(["shop", "time", "stops"], "int"),
        "features": {name: [] for name in data}
        | {"shop": ["vocabulary"], "city": ["vocabulary", "one_hot"]},
        "label": "y",
        "output": {"path": str(tmp_path_factory.mktemp("table") / "out"), "format": "parquet"},
    }
    return skewless.run(job, data=data)
