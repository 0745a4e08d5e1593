"""The commands and their arguments. A command's module is imported after its config is valid."""

from pathlib import Path
from typing import Annotated
lazy from importlib import metadata

import typer
from typer import Argument, Option

from amlscore.cli.options import (
    AsOf,
    ConfigFile,
    Force,
    Json,
    ModelFile,
    Quiet,
    Since,
    declare_path_option,
)
from amlscore.cli.runner import pause_garbage_collection, start_command
from amlscore.core.time_units import check_period
lazy from amlscore.config.loader import load_config

app = typer.Typer(
    name="amlscore",
    help="Score bank transactions for money laundering, and write alerts for investigators.\n\n"
    "For an example, run `amlscore demo`. With your own data: init, check, train, then score.",
    epilog="Exit codes: 0 done, 1 unexpected error, 2 invalid usage or config, 3 invalid input, "
    "75 another run is active.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # importing rich would double the time of --help
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"amlscore {metadata.version('amlscore')}")
        raise typer.Exit


@app.callback()
def _apply_global_options(
    context: typer.Context,
    as_json: Json = False,
    quiet: Quiet = False,
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    context.default_map = {str(context.invoked_subcommand): {"as_json": as_json, "quiet": quiet}}


@app.command("demo")
def invoke_demo(
    directory: Annotated[Path, Argument(metavar="DIR", help="The directory to create.")] = Path(
        "amlscore-demo"
    ),
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Train and score on a small synthetic data set."""
    with start_command(as_json, quiet) as run:
        with pause_garbage_collection():
            from amlscore.cli.commands.demo import execute_demo
        run.print_result(execute_demo(directory, run.progress))


@app.command("init")
def invoke_init(
    file: Annotated[Path, Argument(metavar="FILE", help="A transaction file.", readable=False)],
    out: Annotated[
        Path | None, declare_path_option(metavar="CONFIG", help="The config file to write.")
    ] = None,
    encoding: Annotated[str, Option(metavar="NAME", help="The encoding of a CSV file.")] = "utf-8",
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Draft a config from the header of a Parquet, CSV or XLSX file."""
    with start_command(as_json, quiet, is_query=out is None) as run:
        with pause_garbage_collection():
            from amlscore.cli.commands.init import run_init
        run.print_result(run_init(file, out=out, encoding=encoding))


@app.command("check")
def invoke_check(config_path: ConfigFile, as_json: Json = False, quiet: Quiet = False) -> None:
    """Validate the config and the input, without writing anything."""
    with start_command(as_json, quiet, is_query=True) as run:
        config = load_config(config_path)
        with pause_garbage_collection():
            from amlscore.cli.commands.check import run_check
        run.print_result(run_check(config, run.progress))


@app.command("train")
def invoke_train(
    config_path: ConfigFile,
    model: ModelFile = None,
    unsupervised: Annotated[
        bool, typer.Option("--unsupervised", help="Fit an anomaly model, which needs no labels.")
    ] = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Fit, test and save a model, with a validation report."""
    with start_command(as_json, quiet) as run:
        config = load_config(config_path)
        if unsupervised:
            with pause_garbage_collection():
                from amlscore.cli.commands.train_unsupervised import execute_unsupervised_training
            run.print_result(execute_unsupervised_training(config, run.progress, model_path=model))
            return
        with pause_garbage_collection():
            from amlscore.cli.commands.train import execute_train
        run.print_result(execute_train(config, run.progress, model_path=model))


@app.command("score", context_settings={"allow_extra_args": True})
def invoke_score(
    context: typer.Context,
    config_path: ConfigFile,
    model: ModelFile = None,
    inputs: Annotated[
        list[Path] | None,
        declare_path_option(
            "--input",
            metavar="PATH ...",
            help="Score these files, with data.transactions as their history.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        declare_path_option(
            metavar="DIR", help="Overrides output.dir. A new directory starts with an empty state."
        ),
    ] = None,
    since: Since = None,
    as_of: AsOf = None,
    rules_only: Annotated[
        bool, Option("--rules-only", help="Apply the rules and scenarios without a model.")
    ] = False,
    allow_short_history: Annotated[
        bool,
        Option(
            "--allow-short-history",
            help="Score even if the history is shorter than the model's lookback.",
        ),
    ] = False,
    rescore_unmatched: Annotated[
        bool,
        Option(
            "--rescore-unmatched",
            help="Rescore all rows of the old days whose late rows cannot be identified.",
        ),
    ] = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Score the rows not scored before, and publish the alerts.

    The first run starts after the rows that the model was fitted and validated on. Each run
    publishes one directory under output.dir. A run without new rows changes nothing.
    """
    if context.args and not inputs:
        context.fail(f"Unexpected argument {context.args[0]}. Files to score follow --input.")
    with start_command(as_json, quiet) as run:
        check_period(since, as_of)
        config = load_config(config_path)
        with pause_garbage_collection():
            from amlscore.cli.commands.score import execute_score
        result = execute_score(
            config,
            run.progress,
            model_path=model,
            inputs=(*(inputs or ()), *map(Path, context.args)),  # as a shell expands a glob
            out=out,
            since=since,
            as_of=as_of,
            rules_only=rules_only,
            allow_short_history=allow_short_history,
            rescore_unmatched=rescore_unmatched,
        )
        run.print_result(result)


@app.command("explain")
def invoke_explain(
    config_path: ConfigFile,
    identifier: Annotated[
        str, Argument(metavar="ID", help="The id of a case, an alert, a transaction or a subject.")
    ],
    model: ModelFile = None,
    out: Annotated[
        Path | None,
        declare_path_option(metavar="DIR", help="The alert directory. Overrides output.dir."),
    ] = None,
    page: Annotated[
        Path | None, declare_path_option(metavar="FILE", help="Write the case page to this file.")
    ] = None,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Explain a case, an alert, a transaction or a subject."""
    with start_command(as_json, quiet, is_query=True) as run:
        config = load_config(config_path)
        with pause_garbage_collection():
            from amlscore.cli.commands.explain import execute_explain
        run.print_result(
            execute_explain(
                config, run.progress, identifier, model_path=model, out=out, page_path=page
            )
        )


@app.command("backtest")
def invoke_backtest(
    config_path: ConfigFile,
    champion: Annotated[Path | None, declare_path_option(help="The model in use.")] = None,
    challenger: Annotated[
        Path | None, declare_path_option(help="The model to compare it with.")
    ] = None,
    baseline_alerts: Annotated[
        Path | None,
        declare_path_option(
            metavar="FILE", help="Another system's alerts, by subject and date, to compare with."
        ),
    ] = None,
    since: Since = None,
    as_of: AsOf = None,
    out: Annotated[
        Path | None, declare_path_option(metavar="DIR", help="The directory for the report.")
    ] = None,
    rules_only: Annotated[
        bool, Option("--rules-only", help="Measure only the rules and scenarios. Needs no labels.")
    ] = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Run a walk-forward backtest, or compare two models.

    Each step trains on the labels known at its start. With --champion and --challenger, nothing
    is trained: both models score the same period, which neither may have been trained on.
    """
    with start_command(as_json, quiet) as run:
        check_period(since, as_of)
        config = load_config(config_path)
        with pause_garbage_collection():
            from amlscore.cli.commands.backtest import execute_backtest
        result = execute_backtest(
            config,
            run.progress,
            champion=champion,
            challenger=challenger,
            baseline_alerts=baseline_alerts,
            since=since,
            as_of=as_of,
            out=out,
            rules_only=rules_only,
        )
        run.print_result(result)


@app.command("features")
def invoke_features(
    config_path: ConfigFile,
    out: Annotated[Path, declare_path_option(metavar="FILE", help="The .parquet file to write.")],
    model: ModelFile = None,
    since: Since = None,
    as_of: AsOf = None,
    force: Force = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Write a model's inputs for each transaction to a Parquet file."""
    with start_command(as_json, quiet) as run:
        check_period(since, as_of)
        config = load_config(config_path)
        with pause_garbage_collection():
            from amlscore.cli.commands.features import execute_features
        result = execute_features(
            config, run.progress, out, model_path=model, since=since, as_of=as_of, force=force
        )
        run.print_result(result)


@app.command("export")
def invoke_export(
    model: Annotated[Path, declare_path_option(help="A model file that `train` saved.")],
    out: Annotated[Path, declare_path_option(metavar="FILE", help="The text file to write.")],
    force: Force = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Write a model's trees as a LightGBM text model."""
    with start_command(as_json, quiet) as run:
        with pause_garbage_collection():
            from amlscore.cli.commands.export import execute_export
        run.print_result(execute_export(model, out, force=force))


@app.command("synth")
def invoke_synth(
    out: Annotated[
        Path, declare_path_option(metavar="FILE", help="A .parquet or .csv file to write.")
    ],
    rows: Annotated[
        int, Option(min=1, max=10**9, metavar="N", help="The number of rows.")
    ] = 100_000,
    seed: Annotated[int, Option(min=0, metavar="S", help="The random seed.")] = 0,
    accounts: Annotated[
        Path | None, declare_path_option(metavar="FILE", help="Also write the accounts table.")
    ] = None,
    cases: Annotated[
        Path | None,
        declare_path_option(metavar="FILE", help="Also write a customer-level case export."),
    ] = None,
    force: Force = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Write synthetic, labelled transactions."""
    with start_command(as_json, quiet) as run:
        with pause_garbage_collection():
            from amlscore.cli.commands.synth import execute_synth
        result = execute_synth(
            rows, seed, out, run.progress, accounts_path=accounts, cases_path=cases, force=force
        )
        run.print_result(result)
