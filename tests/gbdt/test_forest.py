import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from amlscore import gbdt
from tests.gbdt.helpers import assert_same_model, make_mixed_dataset, train_forest
from tests.reference import gbdt as reference

X, Y = make_mixed_dataset(10_000, one_hot_count=40)


@pytest.fixture(scope="module")
def forest():
    return train_forest(X, Y, num_leaves=20)


def test_raw_scores_match_reference(forest):
    assert (forest.predict_raw(X[:300]) == reference.predict_raw(forest, X[:300])).all()


def test_probabilities_are_the_logistic_function():
    scores = np.linspace(-700, 700, 10_001)
    expected = 1 / (1 + np.exp(-scores))
    gbdt.apply_sigmoid(scores)
    np.testing.assert_allclose(scores, expected, rtol=1e-12)


@given(st.integers(0, 9999), st.integers(1, 5000))
def test_scores_do_not_depend_on_batch(forest, start, size):
    batch = slice(start, start + size)
    assert (forest.predict(X[batch]) == forest.predict(X)[batch]).all()


def test_contributions_are_shapley_values():
    rows = X[:, :6]
    small_forest = train_forest(rows, Y, 3, num_leaves=25, learning_rate=0.5, top_rate=0.2)
    expected = reference.compute_shap_values(small_forest, rows[:12])
    np.testing.assert_allclose(small_forest.contributions(rows[:12]), expected, atol=1e-11)


def test_contributions_sum_to_raw_score_in_any_batch(forest):
    shap_values = forest.contributions(X)
    scores = forest.predict_raw(X)
    np.testing.assert_allclose(shap_values.sum(axis=1), scores, atol=1e-10)
    assert shap_values[0, -1] == pytest.approx(scores.mean())
    assert (forest.contributions(X[777:780]) == shap_values[777:780]).all()


def test_select_preserves_scores(forest):
    features = sorted({*forest.used_features, 45}, reverse=True)
    selected_forest = forest.select(features)
    assert len(features) < X.shape[1]
    assert selected_forest.feature_names[0] == "Column_45"
    assert (selected_forest.predict(X[:, features]) == forest.predict(X)).all()
    assert (
        selected_forest.contributions(X[:9, features])
        == forest.contributions(X[:9])[:, [*features, -1]]
    ).all()
    with pytest.raises(ValueError, match="every used feature"):
        forest.select(forest.used_features[1:])


def test_wrong_feature_count_raises(forest):
    with pytest.raises(ValueError, match="5 features, expected 46"):
        forest.predict(X[:, :5])


def test_arrays_round_trip(forest, tmp_path):
    np.savez(tmp_path / "forest.npz", allow_pickle=False, **forest.to_arrays())
    loaded = gbdt.Forest.from_arrays(np.load(tmp_path / "forest.npz"))
    assert_same_model(loaded, forest)
    assert (pickle.loads(pickle.dumps(loaded)).predict(X) == forest.predict(X)).all()


def test_saved_forest_loads_unchanged(forest, tmp_path):
    forest.save(str(tmp_path / "forest"))
    assert_same_model(gbdt.Forest.load(str(tmp_path / "forest")), forest)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda content: b"", "empty, truncated"),
        (lambda content: content[:-1], "checksum"),
        (lambda content: content.replace(b"leaf_value", b"leaf_valve"), "checksum"),
        (lambda content: content.replace(b"forest 1", b"forest 2"), "format 2.*Upgrade"),
        (pickle.dumps, "not an amlscore forest file"),
    ],
)
def test_loading_a_corrupt_file_raises(forest, tmp_path, corrupt, message):
    path = tmp_path / "forest"
    forest.save(path)
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        gbdt.Forest.load(path)


def test_stored_forest_of_format_1_predicts_as_when_it_was_saved():
    stored_forest = gbdt.Forest.load(Path(__file__).with_name("format_1.forest"))
    rows = pl.DataFrame({"channel": ["cash", "wire", None], "amount": [10.0, 900.0, None]})
    expected = [0.5299626684163902, 0.5184788555196319, -0.35461119947086095]
    assert stored_forest.predict_raw(rows).tolist() == expected


@settings(max_examples=300)
@given(data=st.data())
def test_corrupt_arrays_raise_or_predict_safely(forest, data):
    arrays = forest.to_arrays()
    name = data.draw(st.sampled_from(sorted(set(arrays) - {"history"})))
    match data.draw(st.sampled_from(["byte", "byte", "byte", "truncate", "dtype", "delete"])):
        case "byte":
            raw = arrays[name].reshape(-1).view(np.uint8)
            raw[data.draw(st.integers(0, len(raw) - 1))] = data.draw(st.integers(0, 255))
        case "truncate":
            arrays[name] = arrays[name][:-1]
        case "dtype":
            arrays[name] = arrays[name].astype(np.complex64)
        case "delete":
            del arrays[name]
    try:
        corrupt_forest = gbdt.Forest.from_arrays(arrays)
    except ValueError:
        return
    with np.errstate(all="ignore"):
        assert corrupt_forest.contributions(X[:70]).shape == (70, 47)
    assert ((corrupt_forest.predict(X[:70]) >= 0) & (corrupt_forest.predict(X[:70]) <= 1)).all()
