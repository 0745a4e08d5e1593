"""Benchmark the engine against other libraries, and print Markdown tables."""

import argparse
import json
import runpy
from pathlib import Path

from tests.benchmarks.engine import datasets, folds, prediction, training, wide_table, workloads
from tests.benchmarks.engine.learners import LEARNERS, WAIT_POLICIES
from tests.benchmarks.timing import print_tables


def load_generator(options, name):
    return (
        runpy.run_path(options.workloads)[name] if options.workloads else getattr(workloads, name)
    )


def prepare_dataset(options):
    if options.transactions:
        split = datasets.compute_transaction_split(options.transactions)
    else:
        generate = load_generator(options, options.kind)
        split = datasets.generate_split(generate, options.rows, options.columns)
    datasets.save_split(split, options.directory)
    return []


def measure_wide_table(options):
    if not (options.directory / "config.yaml").exists():
        wide_table.write_table(options.directory, *load_generator(options, "wide")(options.rows))
    return wide_table.measure_training(options.directory)


def build_parser():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)

    def add_command(name, run, description):
        command = commands.add_parser(name, help=description)
        command.add_argument("directory", type=Path)
        command.set_defaults(run=run)
        return command

    prepare = add_command("prepare", prepare_dataset, "store a data set for train and predict")
    prepare.add_argument("--transactions", type=Path, help="use the features of this file")
    prepare.add_argument("--kind", choices=["dense", "wide"], default="dense")
    prepare.add_argument("--columns", type=int, default=110)
    train = add_command("train", training.measure_training, "time training")
    train.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS)[:3])
    train.add_argument("--params", type=json.loads, default={}, help="JSON, for every learner")
    train.add_argument("--rounds", type=int, default=200)
    train.add_argument("--repeats", type=int, default=1)
    predict = add_command("predict", prediction.measure_prediction, "time prediction and TreeSHAP")
    add_command("frames", prediction.measure_frames, "time data frames against an array")
    add_command("folds", folds.measure_folds, "cross-validate on two public data sets")
    table = add_command("table", measure_wide_table, "time `amlscore train` on a wide table")
    for command in (train, predict):
        command.add_argument("--wait-policies", nargs="+", default=WAIT_POLICIES, help="of OpenMP")
    for command in (prepare, table):
        command.add_argument("--rows", type=int, default=2_000_000)
        command.add_argument("--workloads", help="a Python file with other dense() and wide()")
    return parser


if __name__ == "__main__":
    options = build_parser().parse_args()
    print_tables(options.run(options))
