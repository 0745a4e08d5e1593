from datetime import timedelta

import pytest

from amlscore.config.schema import Config
from amlscore.core.errors import ConfigError
from amlscore.features.spec import FeatureSpec


def build_config(directory, section, key, value):
    content = {"data": {"transactions": "transactions.parquet"}, section: {key: value}}
    return Config.from_dict(content, directory)


@pytest.mark.parametrize("value", ["3m", "3M", "3 m"])
@pytest.mark.parametrize(
    "name", ["labels.delay", "alerts.cooldown", "features.follow_up", "features.lookback"]
)
def test_a_duration_that_can_mean_months_is_rejected(tmp_path, name, value):
    with pytest.raises(ConfigError, match=rf"(?s){name}.*too short.*90d"):
        build_config(tmp_path, *name.split("."), value)


def test_a_label_delay_of_minutes_is_rejected(tmp_path):
    with pytest.raises(ConfigError, match=r"too short.*90d"):
        build_config(tmp_path, "labels", "delay", "3min")


@pytest.mark.parametrize(("value", "minutes"), [("3min", 3), ("3 minutes", 3), ("90m", 90)])
def test_unambiguous_minutes_are_accepted(tmp_path, value, minutes):
    config = build_config(tmp_path, "alerts", "cooldown", value)
    assert config.alerts.cooldown == timedelta(minutes=minutes)


def test_a_saved_model_keeps_its_minutes():
    spec = FeatureSpec(lookback="1d", graph_lookback="1d", follow_up="30min", fields=())
    assert '"30m"' in spec.model_dump_json()
    assert FeatureSpec.model_validate_json(spec.model_dump_json()) == spec
