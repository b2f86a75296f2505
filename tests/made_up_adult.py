"""Made-up rows in the files and columns of UCI Adult."""

import numpy as np

COUNTRIES = ["United-States", "Canada", "대한민국", "Côte d'Ivoire", "Ελλάς", "Hong Kong", "🏝 Isle"]
UNSEEN = ["Atlantis", "Türkiye", "나라 이름", "ΟΔΟΣ", "Côte\u00a0d'Ivoire", "😀", "Longland-" * 20]


def people(rows, countries, rng):
    choices = {
        "age": range(17, 80),
        "workclass": ["Private", "State-gov", "?"],
        "fnlwgt": [1],
        "education": ["Masters", "HS-grad", "11th"],
        "education_num": range(7, 15),
        "marital_status": ["Married-civ-spouse", "Never-married"],
        "occupation": ["Exec-managerial", "Sales", "?"],
        "relationship": ["Husband", "Own-child"],
        "race": ["White", "Black"],
        "sex": ["Male", "Female"],
        "capital_gain": [0, 0, 2174, 14084],
        "capital_loss": [0, 0, 0, 1902],
        "hours_per_week": range(10, 60),
        "native_country": countries,
    }
    columns = {name: rng.choice(values, rows).tolist() for name, values in choices.items()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def write_adult(folder):
    """Income follows age, from an age that depends on the country. Returns the rows of eval."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    train, held_out = people(2000, COUNTRIES, rng), people(200, COUNTRIES + UNSEEN, rng)
    for name, rows in (("adult.data", train), ("adult.test", held_out)):
        lines = []
        for row in rows:
            is_rich = row["age"] > 28 + len(row["native_country"])
            lines.append(", ".join([*map(str, row.values()), ">50K" if is_rich else "<=50K"]))
        (folder / name).write_text("\n".join(lines), encoding="utf-8")
    return held_out
