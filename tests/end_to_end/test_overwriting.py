"""No command overwrites a file that amlscore did not write."""

import pytest


@pytest.mark.parametrize(
    ("command", "file_name"),
    [
        ("train", "model.amlscore"),
        ("train", "model.report.html"),
        ("train", "model.report.json"),
        ("backtest", "backtest.html"),
        ("backtest", "backtest.json"),
    ],
)
def test_a_foreign_file_at_an_output_path_is_kept(cli, trained, tmp_path, command, file_name):
    config_path = trained.write_config(tmp_path, model={"path": "model.amlscore"})
    path = tmp_path / file_name
    path.write_text("the user's own file")
    result = cli(command, "-c", config_path)
    assert (result.exit_code, path.read_text()) == (2, "the user's own file")
    assert file_name in result.stderr
    assert set(tmp_path.iterdir()) == {config_path, path}


def test_an_earlier_comparison_report_is_replaced(cli, trained, tmp_path):
    models = ["--champion", trained.model, "--challenger", trained.model]
    for _ in range(2):
        result = cli("backtest", "-c", trained.config, *models, "--out", tmp_path)
        assert result.exit_code == 0, result.stderr
