"""Made-up taxi trips, for the README and the tutorial."""

import numpy as np
import pandas as pd

_CITIES = {"Seoul": 0.4, "Busan": 0.2, "Chicago": 0.2, "Lagos": 0.15, "": 0.05}
_LATER_CITIES = {"Seoul": 0.3, "Busan": 0.15, "Chicago": 0.2, "Lagos": 0.1, "Lima": 0.2, "": 0.05}


def demo_files(rows: int = 20_000) -> dict[str, pd.DataFrame]:
    """This week has a new city and higher fares, so that `drift` has something to find."""
    rng = np.random.default_rng(0)
    return {
        "trips.csv": _trips(rng, rows, _CITIES, per_mile=2.2),
        "this-week.csv": _trips(rng, rows // 10, _LATER_CITIES, per_mile=3.3),
    }


def _trips(
    rng: np.random.Generator, rows: int, cities: dict[str, float], per_mile: float
) -> pd.DataFrame:
    city = rng.choice(list(cities), rows, p=list(cities.values()))
    miles = rng.lognormal(1, 0.7, rows).round(2)
    fare = (2 + per_mile * miles + rng.uniform(0, 4, rows)).round(2)
    tipped = rng.logistic(size=rows) < 3 * (city == "Chicago") + 0.3 * (fare - 12)
    fare[rng.random(rows) < 0.05] = np.nan
    return pd.DataFrame({"city": city, "fare": fare, "miles": miles, "tipped": tipped})
