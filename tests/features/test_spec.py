import json

from amlscore.features.spec import FeatureSpec

STORED_SPEC = {
    "lookback": "30d",
    "graph_lookback": "10d",
    "follow_up": "2h",
    "fields": ["amount"],
    "dates_only": True,
    "has_outside": False,
    "typical_amount": 2.5,
    "typical_amounts": {"USD": 2.5},
    "unit": "USD",
    "currencies": ["USD"],
    "types": ["cash"],
    "countries": ["NL"],
    "reporting_thresholds": [
        {"amount": 100.0, "currency": "USD", "types": ["cash"], "inclusive": True, "margin": 0.1}
    ],
    "identifiers": ["device"],
    "has_customers": True,
    "uses_cases": True,
    "attributes": [{"name": "segment", "levels": ["retail"]}],
    "extras": [{"name": "velocity", "levels": None}],
    "names": ["size"],
}


def test_spec_round_trips_with_the_keys_of_the_model_file():
    assert json.loads(FeatureSpec.model_validate(STORED_SPEC).model_dump_json()) == STORED_SPEC
