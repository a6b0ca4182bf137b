"""The small tables that come with scikit-learn."""

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import polars as pl

Demo = Literal["digits", "iris", "wine", "breast-cancer", "diabetes"]

TARGETS = {
    "digits": "digit",
    "iris": "species",
    "wine": "cultivar",
    "breast-cancer": "diagnosis",
    "diabetes": "progression",
}


def load_demo(name: str) -> pl.DataFrame:
    import polars as pl
    from sklearn import datasets

    load = getattr(datasets, f"load_{name.replace('-', '_')}")
    data = load(scaled=False) if name == "diabetes" else load()
    target = data.target_names[data.target] if "target_names" in data else data.target
    frame = pl.DataFrame(data.data, schema=list(map(str, data.feature_names)), orient="row")
    return frame.with_columns(pl.Series(TARGETS[name], target))
