import pandas as pd
import polars as pl
import pytest

from amlscore import gbdt
from tests.gbdt.helpers import CATEGORICAL_COLUMNS, assert_same_model, make_mixed_dataset

PARAMS = {"num_boost_round": 10}
X, Y = make_mixed_dataset(3000, one_hot_count=12)
NAMES = [f"f{index}" for index in range(X.shape[1])]
FRAME = pl.DataFrame(X, NAMES, nan_to_null=True)
# The letters sort like the category codes that they replace.
TEXT_FRAME = FRAME.with_columns(
    pl.col("f4", "f5").cast(pl.Int8).replace_strict(dict(enumerate("abcdefghijkl")))
)


def test_frame_gives_same_model_as_array():
    frame = FRAME.with_columns(
        pl.col("f0").cast(pl.Float64),
        pl.col("f1").cast(pl.UInt8),
        pl.col("f3").cast(pl.Decimal(9, 2)),
        pl.col("f4").cast(pl.Int64),
        pl.col("f7").cast(pl.Boolean),
    )
    forest = gbdt.train(frame, pl.Series(Y), PARAMS)
    assert_same_model(forest, gbdt.train(X, Y, PARAMS, feature_names=NAMES))
    assert (forest.predict(frame) == forest.predict(X)).all()


def test_columns_are_matched_by_name():
    reordered = FRAME.select(pl.lit("unused").alias("extra"), *reversed(NAMES))
    forest = gbdt.train(FRAME, Y, PARAMS, valid=(reordered, Y))
    assert_same_model(forest, gbdt.train(FRAME, Y, PARAMS, valid=(FRAME, Y)))
    assert (forest.predict(reordered) == forest.predict(FRAME)).all()
    assert (forest.contributions(reordered[:9]) == forest.contributions(X[:9])).all()
    binner = gbdt.Binner.fit(FRAME)
    assert (
        forest.predict(gbdt.Dataset([[binner.transform(reordered)]])) == forest.predict(X)
    ).all()


def test_missing_column_raises():
    with pytest.raises(ValueError, match=r"lacks 1 of the 18 columns.*'f2'"):
        gbdt.train(FRAME, Y, PARAMS).predict(FRAME.rename({"f2": "other"}))


def test_forest_without_names_matches_columns_by_position():
    forest = gbdt.train(X, Y, PARAMS)
    assert (forest.predict(FRAME) == forest.predict(X)).all()


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(list("lkjihgfedcba"))])
def test_text_columns_are_categorical(dtype):
    frame = TEXT_FRAME.with_columns(pl.col("f4", "f5").cast(dtype))
    forest = gbdt.Forest.from_arrays(gbdt.train(frame, Y, PARAMS).to_arrays())
    expected = gbdt.train(X, Y, PARAMS, categorical=CATEGORICAL_COLUMNS).predict(X)
    assert forest.categories[4] == ["a", "b", "c"]
    assert (forest.predict(frame) == expected).all()
    is_subset = X[:, 5] > 6  # The codes must not depend on which categories a batch contains.
    assert (forest.predict(TEXT_FRAME.filter(is_subset)) == expected[is_subset]).all()
    assert (forest.select(range(17, -1, -1)).predict(frame) == expected).all()


def test_unseen_text_scores_as_null():
    forest = gbdt.train(TEXT_FRAME, Y, PARAMS)
    unseen = forest.predict(TEXT_FRAME.with_columns(f5=pl.lit("unseen")))
    assert (unseen == forest.predict(TEXT_FRAME.with_columns(f5=None))).all()
    assert (unseen != forest.predict(TEXT_FRAME)).any()


def test_identifier_column_is_not_stored_in_forest():
    frame = FRAME.with_columns(pl.format("id{}", pl.int_range(pl.len())).alias("identifier"))
    assert gbdt.train(frame, Y, PARAMS).categories == {18: []}


def test_unsupported_frames_raise():
    with pytest.raises(ValueError, match="'f0' of X has dtype Date"):
        gbdt.train(FRAME.with_columns(f0=pl.date(2025, 1, 1)), Y)
    with pytest.raises(ValueError, match="lazy frame"):
        gbdt.train(FRAME.lazy(), Y)
    with pytest.raises(ValueError, match="was text in training"):
        gbdt.train(TEXT_FRAME, Y, PARAMS).predict(FRAME)
    with pytest.raises(ValueError, match="has dtype String"):
        gbdt.train(FRAME, Y, PARAMS).predict(TEXT_FRAME)


def make_pandas_frame(frame):
    return pd.DataFrame(frame.to_dict(as_series=False))


@pytest.mark.parametrize("text_dtype", ["str", "object", "category"])
@pytest.mark.parametrize("nullable", [False, True])
def test_pandas_frame_gives_same_model_as_polars_frame(text_dtype, nullable):
    expected = TEXT_FRAME.with_columns(
        pl.selectors.float().cast(pl.Float64).round(3),
        pl.col("f5").replace("c", None),
    ).with_columns(f1=pl.col("f1").cast(pl.Int64).replace(2, None), f6=pl.col("f2") > 0)
    frame = make_pandas_frame(expected).astype({"f6": "boolean"})
    if nullable:
        frame = frame.convert_dtypes()
    frame = frame.astype({"f4": text_dtype, "f5": text_dtype}).set_axis(range(len(Y), 0, -1))
    forest = gbdt.train(frame, pd.Series(Y), PARAMS)
    assert_same_model(forest, gbdt.train(expected, Y, PARAMS))
    assert (forest.predict(frame[NAMES[::-1]]) == forest.predict(expected)).all()


def test_pandas_frame_with_integer_labels_and_integer_categories():
    frame = pd.DataFrame(X).astype({4: int, 5: int})
    forest = gbdt.train(frame.astype({4: "category", 5: "category"}), Y, PARAMS)
    expected = gbdt.train(X, Y, PARAMS, categorical=CATEGORICAL_COLUMNS).predict(X)
    assert (forest.predict(frame) == expected).all()
    assert (forest.predict(frame.astype({5: "category"})) == expected).all()
