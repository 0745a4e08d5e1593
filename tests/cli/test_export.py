import lightgbm
import numpy as np

from amlscore.model.serialization import load_model


def test_lightgbm_reproduces_uncalibrated_predictions(cli, trained, tmp_path):
    output_path = tmp_path / "new" / "model.txt"
    summary = cli("export", "--model", trained.model, "--out", output_path, "--json").json
    booster = lightgbm.Booster(model_file=output_path)
    forest = load_model(trained.model).forest
    assert booster.feature_name() == summary["features"]
    assert "cash" in summary["categories"]["type_code"]
    shape = (500, len(summary["features"]))
    matrix = np.random.default_rng(0).integers(0, 5, shape).astype(np.float32)
    np.testing.assert_allclose(booster.predict(matrix), forest.predict(matrix), atol=1e-6)


def test_the_model_file_is_never_overwritten(cli, trained, tmp_path):
    model = tmp_path / "model.amlscore"
    model.write_bytes(trained.model.read_bytes())
    assert cli("export", "--model", model, "--out", model, "--force").exit_code == 2
    assert model.read_bytes() == trained.model.read_bytes()


def test_an_existing_file_is_replaced_only_with_force(cli, trained, tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("the user's notes")
    result = cli("export", "--model", trained.model, "--out", path)
    assert (result.exit_code, path.read_text()) == (2, "the user's notes")
    assert "--force" in result.stderr
    assert cli("export", "--model", trained.model, "--out", path, "--force").exit_code == 0
    assert path.read_text().startswith("tree")
