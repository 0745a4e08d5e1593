import shutil

import numpy as np
import pytest

from amlscore.model.serialization import load_model
from tests.end_to_end.helpers import read_table


@pytest.fixture(scope="module")
def scored(tmp_path_factory, trained, cli):
    """A config and the tables of its run, whose directory has been deleted."""
    config = trained.write_config(tmp_path_factory.mktemp("explain"))
    summary = cli("score", "-c", config, "--json").json
    tables = [read_table(summary, name) for name in ("scores", "alerts", "alert_transactions")]
    shutil.rmtree(summary["folder"])
    return config, *tables


def test_alert_explanation_matches_the_published_files(cli, scored):
    config, _, alerts, listed = scored
    for alert in alerts.gather_every(alerts.height // 3).to_dicts():
        explanation = cli("explain", "-c", config, alert["alert_id"].lower(), "--json").json
        assert explanation["score"] == alert["transaction_score"]
        assert explanation["alert"]["score"] == alert["score"]
        assert explanation["pattern"] == alert["pattern"]
        assert explanation["reasons"] == list(
            filter(None, (alert[f"reason_{n}"] for n in (1, 2, 3)))
        )
        expected = listed.filter(alert_id=alert["alert_id"])["transaction_id", "related_by"].rows()
        assert [
            (row["transaction_id"], row["related_by"]) for row in explanation["transactions"]
        ] == expected
    text = cli("explain", "-c", config, alert["alert_id"], "--quiet").stdout
    assert all(alert[name] in text for name in ("subject", "reason_1", "top_transaction_id"))


def test_family_contributions_sum_to_the_score(cli, scored, trained):
    config, scores, _, _ = scored
    identifier, score = scores.sort("score")["transaction_id", "score"].row(0)
    explanation = cli("explain", "-c", config, identifier, "--json").json
    assert explanation["score"] == score and not explanation["above_threshold"]
    raw = explanation["base_log_odds"] + sum(
        family["log_odds"] for family in explanation["families"]
    )
    calibrated = load_model(trained.model).compute_probabilities(np.array([raw]))
    assert calibrated[0] == pytest.approx(score, rel=1e-4)


def test_unknown_id_exits_3_and_writes_nothing(cli, trained, tmp_path):
    config = trained.write_config(tmp_path)
    result = cli("explain", "-c", config, "A-00000000000000")
    assert result.exit_code == 3 and "--out" in result.stderr
    assert list(tmp_path.iterdir()) == [config]
