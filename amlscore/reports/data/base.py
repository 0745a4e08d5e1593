"""The fields that the model, backtest and comparison reports share."""

from typing import Any, Literal

from pydantic import Field

from amlscore.evaluation.record import Record

# A JSON object that another package defines, and that a report embeds unchanged.
type JsonObject = dict[str, Any]
# What precision, recall and the ranking metrics count.
type LabelUnit = Literal["transaction", "subject"]


class Report(Record):
    warnings: list[str] = Field(default_factory=list)
    # The config, the input files and the library versions.
    provenance: JsonObject = Field(default_factory=dict)
