"""The scoring pipeline: select the unscored rows, score them, and publish alerts and state."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from amlscore.config.schema import Config
from amlscore.core.errors import ConfigError, InputError
from amlscore.core.progress import Progress
from amlscore.core.warning_collector import RunLogger, collect_warnings
from amlscore.ingest.prepared.cache import ChunkCache
from amlscore.model.model import Model
from amlscore.model.serialization import compute_model_hash, load_model
from amlscore.reports.manifest import ModelReference
from amlscore.runtime.workspace import Workspace
from amlscore.scoring.checks.daily_volume import BASELINE_PERIOD
from amlscore.scoring.checks.input_checks import InputChecker, check_new_rejects
from amlscore.scoring.detectors import Conditions, Detectors
from amlscore.scoring.manifest import create_manifest
from amlscore.scoring.publisher import open_publisher
from amlscore.scoring.result import ScoreResult
from amlscore.scoring.reviews import apply_reviews
from amlscore.scoring.run import ScoringRun
from amlscore.scoring.selection.requirements import InputRequirements
from amlscore.scoring.selection.row_selection import ScoreRequest, select_unscored_rows
from amlscore.scoring.state.transition import build_next_state, has_material_changes

log = RunLogger(__name__)


def run_scoring(
    config: Config,
    progress: Progress,
    *,
    model_path: Path | None = None,
    inputs: Sequence[Path] = (),
    out: Path | None = None,
    since: datetime | None = None,
    as_of: datetime | None = None,
    rules_only: bool = False,
    allow_short_history: bool = False,
    rescore_unmatched: bool = False,
) -> ScoreResult:
    """Score the rows that no earlier run has scored, and publish one run directory.

    `model_path` and `out` replace `model.path` and `output.dir`. `inputs` are files to score, with
    `data.transactions` as their history. `since` and `as_of` bound the period, both inclusive.
    `rules_only` applies the rules and scenarios without a model. `allow_short_history` accepts an
    input that starts after the model's lookback does. `rescore_unmatched` scores again all rows of
    the days whose late rows cannot be identified.
    """
    model = None
    model_reference = None
    model_content = b""
    if rules_only:
        _check_rules_only(config, model_path)
    else:
        model, model_reference, model_content = _read_model(model_path or config.model.path)
    conditions = Conditions.from_config(config)
    requirements = _get_requirements(config, model, conditions)
    request = ScoreRequest(
        inputs=tuple(inputs), since=since, as_of=as_of, rescore_unmatched=rescore_unmatched
    )
    output_settings = config.output.model_copy(update={"dir": out or config.output.dir})
    with (
        collect_warnings() as warnings,
        open_publisher(output_settings) as publisher,
        ChunkCache(publisher.cache_directory, requirements.loaded_history) as cache,
        Workspace(config.runtime) as workspace,
    ):
        previous_state = publisher.state
        with progress.track_step("Reading transactions"):
            selection = select_unscored_rows(
                config.data,
                workspace,
                requirements,
                previous_state,
                request,
                cache if output_settings.cache_history else None,
            )
        with progress.track_step("Checking the feed"):
            spec = model.spec if model else None
            detectors = Detectors.build(config, conditions, selection.transactions, spec, workspace)
            selection.transactions.check_columns(detectors.used_columns, selection.rows)
            rejects = check_new_rejects(previous_state, selection)
            checker = InputChecker(selection, request, previous_state, requirements)
            checker.check_input(config.monitoring.low_volume, allow_short_history)
            manifest = create_manifest(selection, request, model_reference, checker, warnings)
            manifest.timings = progress.seconds
        if rules_only and len(selection.rows) and config.model.path.exists():
            log.warning(
                "--rules-only ignores %s. Later runs into %s will not score these rows with it.",
                config.model.path,
                output_settings.dir,
            )

        state = build_next_state(previous_state, selection, request, config.output.remember_days)
        state = apply_reviews(state.with_tables(rejects=rejects), config)
        run_directory = publisher.recovered_directory
        if len(selection.rows):
            run = ScoringRun(
                config=config,
                progress=progress,
                workspace=workspace,
                publisher=publisher,
                model=model,
                selection=selection,
                detectors=detectors,
                manifest=manifest,
            )
            state = run.stage_results(state)
        if len(selection.rows) or has_material_changes(previous_state, state):
            if model:
                state = state.with_model(model.hash, model_content)
            run_directory = publisher.publish_run(state) or run_directory
        return ScoreResult(
            run_directory=run_directory,
            manifest=manifest,
            start=selection.start,
            current_time=selection.transactions.current_time,
        )


def _check_rules_only(config: Config, model_path: Path | None) -> None:
    if model_path:
        raise ConfigError("--rules-only uses no model. Give only one of --rules-only and --model.")
    if not (config.alerts.rules or config.alerts.scenarios):
        raise ConfigError(
            "--rules-only needs at least one entry in alerts.rules or alerts.scenarios. "
            "configs/scenarios.yaml has examples."
        )


def _read_model(path: Path) -> tuple[Model, ModelReference, bytes]:
    """Return the model at `path`, its entry in the manifest, and the content of its file."""
    model = load_model(path)
    content = path.read_bytes()
    if compute_model_hash(content) != model.hash:
        raise InputError(f"{path} was replaced while it was being read. Run again.")
    reference = ModelReference(
        path=path,
        hash=model.hash,
        kind=model.kind,
        trained_until=model.trained_until,
        follow_up=model.spec.follow_up,
    )
    return model, reference, content


def _get_requirements(
    config: Config, model: Model | None, conditions: Conditions
) -> InputRequirements:
    if model:
        return InputRequirements.from_model(model, conditions.required_history)
    # The reasons and the case pages compare a subject with its activity in the lookback.
    history = max(conditions.required_history, config.features.lookback, BASELINE_PERIOD)
    return InputRequirements(loaded_history=history)
