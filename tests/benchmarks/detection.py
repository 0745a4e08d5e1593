"""Detection on labelled data sets: overall, by typology, and without each family of features.

    python -m tests.benchmarks.detection DIRECTORY ...

A directory has `transactions.parquet`, and a `cases.csv` with `transaction_id` and `typology`,
which is used only for the breakdown.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from amlscore import gbdt
from tests.benchmarks.matrices import compute_split_matrices
from tests.benchmarks.timing import print_tables, time_command, write_config

FOLLOW_UPS = ("0d", "7d")
SEED_COUNT = 3
OVERALL = "data | follow-up | validation AP | test AP | test precision | test recall"
TYPOLOGIES = "data | typology | recall | with follow-up"


def measure_follow_ups(source, directory):
    recalls = []
    for follow_up in FOLLOW_UPS:
        features = {"follow_up": follow_up}
        config = write_config(
            directory / follow_up, source / "transactions.parquet", features=features
        )
        trained = time_command("train", "-c", config).summary
        test = [trained["test"][key] for key in ("average_precision", "precision", "recall")]
        figures = trained["valid"]["average_precision"], *test
        yield OVERALL, (source.name, follow_up, *(f"{figure:.3f}" for figure in figures))
        run = Path(time_command("score", "-c", config).summary["folder"])
        cases = pl.read_csv(source / "cases.csv", infer_schema=False)
        scored = cases.join(pl.read_parquet(run / "scores.parquet"), on="transaction_id")
        recall = pl.format("{} of {}", pl.col("above_threshold").sum(), pl.len())
        recalls.append(dict(scored.group_by("typology").agg(recall).rows()))
    for typology in sorted(recalls[0]):
        yield TYPOLOGIES, (source.name, typology, *(r.get(typology, "") for r in recalls))


def measure_family_ablations(transactions):
    """How far validation average precision falls without each family, as a mean over seeds."""
    features, ((fit, y), (valid, y_valid), _) = compute_split_matrices(transactions)
    blocks = {}
    for family in dict.fromkeys(feature.family for feature in features):
        columns = [index for index, feature in enumerate(features) if feature.family == family]
        categorical = [
            index for index, column in enumerate(columns) if features[column].categorical
        ]
        binner = gbdt.Binner.fit(fit[:, columns], None, categorical)
        blocks[family] = [[binner.transform(part[:, columns])] for part in (fit, valid)]

    def compute_precision(excluded_family):
        selected_blocks = [parts for family, parts in blocks.items() if family != excluded_family]
        X, X_valid = (gbdt.Dataset(groups) for groups in zip(*selected_blocks, strict=True))
        forests = (
            gbdt.train(X, y, {"seed": s}, valid=(X_valid, y_valid)) for s in range(SEED_COUNT)
        )
        return np.mean(
            [gbdt.metrics.average_precision(y_valid, f.predict(X_valid)) for f in forests]
        )

    baseline = compute_precision(None)
    return {family: baseline - compute_precision(family) for family in blocks}


def run_benchmark(sources, directory):
    losses = []
    for source in sources:
        yield from measure_follow_ups(source, directory / source.name)
        losses.append(measure_family_ablations(source / "transactions.parquet"))
    header = " | ".join(["family", *(source.name for source in sources)])
    for family in dict.fromkeys(family for loss in losses for family in loss):
        yield header, (family, *(f"{x[family]:+.3f}" if family in x else "" for x in losses))


def main():
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("directories", nargs="+", type=Path)
    sources = [source.absolute() for source in parser.parse_args().directories]
    with tempfile.TemporaryDirectory() as directory:
        print_tables(run_benchmark(sources, Path(directory)))


if __name__ == "__main__":
    main()
