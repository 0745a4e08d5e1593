import re
from dataclasses import replace
from pathlib import Path

import pytest

from amlscore.features.catalog import builder
from amlscore.features.catalog.builder import build_catalog
from amlscore.features.spec import FeatureSpec, UserColumn
from tests.features.helpers import FeatureFixture, generate_payments

FEATURE_DOCS = (Path(__file__).parents[2] / "docs/features.md").read_text()


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    fixture = FeatureFixture(
        tmp_path_factory.mktemp("catalog"), generate_payments(1), follow_up="2d"
    )
    return {feature.name: feature for feature in build_catalog(fixture.spec)}


def test_docs_list_every_feature(features):
    for name, feature in features.items():
        assert f"| {feature.family} |" in FEATURE_DOCS or f"({feature.family})" in FEATURE_DOCS
        stem = re.sub(r"^(sender|receiver)_(customer_)?((in|out)_)?|_(next_)?\d+[dh]$", "", name)
        stem = re.sub(r"^type_(cash|wire|card)", "type_NAME", stem)
        stem = stem.replace("device_accounts", "NAME_accounts_WINDOW")
        assert f"`{stem}`" in FEATURE_DOCS or stem in ("segment", "age"), name


@pytest.mark.parametrize("new_name", ["velocity", "velocity_2", "size_2", "sender_age"])
def test_new_built_in_feature_does_not_replace_saved_user_column(monkeypatch, new_name):
    spec = FeatureSpec(
        lookback="30d",
        graph_lookback="10d",
        follow_up="0",
        fields=("amount", "receiver", "sender", "timestamp"),
        attributes=[UserColumn(name=name) for name in ("age", "Age")],
        extras=[UserColumn(name=name) for name in ("velocity", "Velocity", "size", "velocity_2")],
    )
    expected = build_catalog(spec)
    saved_spec = spec.model_copy(
        update={"feature_names": tuple(feature.name for feature in expected)}
    )
    assert new_name in saved_spec.feature_names
    built_in = [*builder.iter_transaction_features(spec), replace(expected[0], name=new_name)]
    monkeypatch.setattr(builder, "iter_transaction_features", lambda spec: built_in)
    assert build_catalog(saved_spec) == expected
