"""The conclusions of a comparison with another system's alerts."""

from amlscore.evaluation.baseline_comparison import BaselineComparison
from amlscore.reports.formatters import format_fraction, format_percent


def format_baseline_conclusions(comparison: BaselineComparison) -> list[str]:
    """Return sentences on the detected cases of `comparison`, and on the alerts that could go."""
    overlap = comparison.case_overlap
    sentences = [
        f"Reviewing {comparison.baseline.subject_count:,} subjects, the baseline detects "
        f"{format_fraction(comparison.baseline.case_recall)} cases, and the model "
        f"{comparison.model.case_recall.numerator:,}. Both detect {overlap.both:,}, "
        f"only the baseline {overlap.baseline_only:,}, "
        f"and only the model {overlap.model_only:,}."
    ]
    if reduction := comparison.reduction:
        sentences.append(
            f"Ranked by subject score, {format_fraction(reduction.dropped)} baseline alerts "
            f"({format_percent(reduction.dropped.value)}) could be dropped while keeping "
            f"{format_fraction(reduction.retained_hits)} true hits."
        )
    return sentences
