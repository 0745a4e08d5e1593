"""The base class of the typed records that evaluations and reports are made of."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An immutable record that serializes to a documented JSON object.

    A field's JSON key is its `serialization_alias` or, without one, its name. The keys are a
    public format, so a field that is renamed must declare the old name as its alias.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", serialize_by_alias=True, defer_build=True
    )

    def to_dict(self, *, exclude: set[str] | None = None) -> dict[str, Any]:
        """Return the fields under their JSON keys, without the field names in `exclude`."""
        return self.model_dump(exclude=exclude)
