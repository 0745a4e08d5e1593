"""The outcomes of investigators' reviews, for the model report."""

from amlscore.alerts.dispositions import summarize_reviews
from amlscore.config.schema import Config
from amlscore.core.errors import InputError
from amlscore.core.warning_collector import RunLogger
from amlscore.reports.data.model import ReviewOutcomes
lazy from amlscore.scoring.missed_laundering import estimate_missed_laundering
lazy from amlscore.scoring.reviews import apply_reviews
lazy from amlscore.scoring.state.store import ScoringState

log = RunLogger(__name__)


def measure_review_outcomes(config: Config) -> ReviewOutcomes | None:
    """Apply `labels.cases` to the runs in `output.dir`. Return None if it reviews none of them."""
    if config.labels.cases is None or not any(config.output.dir.glob("run-*")):
        return None
    try:
        state = apply_reviews(ScoringState.read(config.output.dir), config)
    except InputError as error:  # the model does not depend on these figures
        log.warning("The model report omits the review outcomes. %s", error)
        return None
    summary = summarize_reviews(state.alerts, state.registry)
    missed = estimate_missed_laundering(config)
    if summary.cases.precision is None and summary.alerts.precision is None and missed is None:
        return None
    return ReviewOutcomes(outcomes=summary.to_dict(), missed=missed)
