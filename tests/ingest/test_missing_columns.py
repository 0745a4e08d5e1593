import numpy as np
import pytest

from amlscore.core.errors import InputError
from tests.end_to_end.helpers import ScoringProject, get_june_date, select_days, select_until
from tests.ingest.helpers import make_frame

ROWS = make_frame(type=["cash"] * 4, device=["d"] * 4, risk=[1.0] * 4)


@pytest.mark.parametrize("name", ["type", "device", "risk"])
def test_file_without_a_used_column_is_named(directory, name):
    renamed = ROWS[2:].rename({name: "other"})
    transactions = directory.load_files(
        ROWS[:2], renamed, identifiers="device", extra_features="risk"
    )
    transactions.check_columns({name}, np.arange(2))
    transactions.check_columns({"amount", "currency"}, np.arange(4))
    with pytest.raises(InputError, match=rf"1\.parquet: there is no column '{name}'"):
        transactions.check_columns({name.upper()}, np.arange(4))


def test_score_stops_at_a_daily_file_that_renames_a_used_column(tmp_path, trained, cli, synthetic):
    project = ScoringProject(tmp_path, trained, cli, alerts={"rules": {"cash": "type = 'cash'"}})
    project.write_input_file("history", select_until(synthetic, 10))
    project.write_input_file("today", select_days(synthetic, 11, 11).rename({"type": "kind"}))
    result = project.run_score("--since", get_june_date(11), "--quiet")
    assert result.exit_code == 3
    assert "today.parquet: there is no column 'type'" in result.stderr
