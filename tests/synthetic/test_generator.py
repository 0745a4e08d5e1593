import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import average_precision_score, roc_auc_score

from amlscore.synthetic.generator import SCHEMA, SyntheticDataGenerator, generate_transactions
from amlscore.synthetic.typologies import TYPOLOGIES


@pytest.fixture(scope="module")
def generator():
    return SyntheticDataGenerator(200_000, seed=3)


@pytest.fixture(scope="module")
def transactions(generator):
    return generator.generate_transactions()


@pytest.fixture(scope="module")
def cases(generator, transactions):
    """The transactions of each case, by typology."""
    rows = transactions.join(generator.generate_cases(), on="transaction_id", maintain_order="left")
    by_typology = rows.partition_by("typology", as_dict=True)
    return {name: frame.partition_by("case_id") for (name,), frame in by_typology.items()}


@pytest.mark.parametrize("row_count", [1, 999, 1_000, 12_345, 1_000_003])
def test_row_count_is_exact_and_rows_are_sorted(row_count):
    transactions = generate_transactions(row_count, seed=row_count)
    assert (transactions.height, transactions.schema) == (row_count, SCHEMA)
    assert transactions["transaction_id"].n_unique() == row_count
    assert transactions["timestamp"].is_sorted()
    assert transactions["amount"].min() > 0
    assert transactions["sender"].ne_missing(transactions["receiver"]).all()


def test_seed_determines_output():
    assert_frame_equal(
        generate_transactions(2_000, 5), generate_transactions(2_000, 5), check_exact=True
    )
    assert not generate_transactions(2_000, 5).equals(generate_transactions(2_000, 6))


@pytest.mark.parametrize("seed", range(30))
def test_a_thousand_rows_have_positives_in_every_period(seed):
    labels = generate_transactions(1_000, seed)["is_laundering"].to_numpy()
    assert min(period.sum() for period in np.split(labels, [600, 800])) >= 8


@pytest.mark.parametrize(
    "column",
    [
        pl.col("amount").log().mul(10).round(),
        (pl.col("amount") * 100).round().mod(100).alias("cents"),
        pl.col("amount").mod(10).eq(0).alias("round"),
        pl.col("timestamp").dt.second().alias("second"),
        pl.col("timestamp").dt.hour().alias("hour"),
        pl.col("timestamp").dt.weekday().alias("weekday"),
        pl.col("transaction_id").str.tail(2).alias("end of id"),
        pl.col("transaction_id").str.len_chars().alias("length of id"),
        pl.col("sender").str.head(7).alias("start of sender"),
        pl.col("receiver").str.head(7).alias("start of receiver"),
        pl.col("sender"),
        pl.col("receiver"),
        pl.col("currency"),
        pl.col("type"),
    ],
    ids=lambda column: column.meta.output_name(),
)
def test_no_column_leaks_the_label(transactions, column):
    """Each value's rate of laundering in the past is a poor predictor of the future."""
    past, future = transactions.select("is_laundering", value=column).iter_slices(120_000)
    rates = past.group_by("value").agg(rate=pl.col("is_laundering").mean())
    labels, _, scores = future.join(rates, on="value", how="left", nulls_equal=True).fill_null(0)
    assert roc_auc_score(labels, scores) < 0.8
    assert average_precision_score(labels, scores) < 0.15


def test_row_order_does_not_leak_the_label(transactions):
    labels = transactions["is_laundering"]
    assert roc_auc_score(labels, np.arange(len(labels))) == pytest.approx(0.5, abs=0.05)
    assert labels.shift().filter(labels).mean() < 0.05


def test_cases_and_accounts_cover_the_transactions(generator, transactions, cases):
    assert set(cases) == set(TYPOLOGIES)
    assert generator.generate_cases()["transaction_id"].equals(
        transactions.filter("is_laundering")["transaction_id"]
    )
    accounts = generator.generate_accounts()
    assert {*transactions["sender"], *transactions["receiver"]} - {*accounts["account"]} == {None}
    assert accounts["customer"].n_unique() < accounts["account"].n_unique() == accounts.height


def test_each_case_has_the_shape_of_its_typology(cases):
    for case in cases["structuring"]:
        assert set(case["type"][:-1]) == {"cash"}
        assert case["currency"][0] != "USD" or case["amount"][:-1].max() < 10_000
    for case in cases["fan-in"]:
        assert set(case["receiver"][:-1]) == {case["sender"][-1]}
        assert case["sender"].n_unique() == case.height
    for case in cases["fan-out"]:
        assert set(case["sender"][1:]) == {case["receiver"][0]}
        assert case["receiver"].n_unique() == case.height
    for case in cases["cycle"] + cases["pass-through"]:
        assert case["receiver"].to_list() == [*case["sender"][1:], case["sender"][0]]


def test_legitimate_rows_have_hubs_external_parties_and_near_threshold_deposits(transactions):
    legitimate = transactions.filter(~pl.col("is_laundering"))
    max_in_degree = legitimate["receiver"].drop_nulls().value_counts()["count"].max()
    assert max_in_degree > 0.03 * legitimate.height
    assert 0.1 < legitimate["sender"].is_null().mean() < 0.3
    near_threshold = transactions.filter(pl.col("amount").is_between(8_000, 9_999), type="cash")
    assert 0.02 < near_threshold["is_laundering"].mean() < 0.3


def test_case_export_confirms_some_launderers_and_clears_only_other_customers(
    generator, transactions
):
    export = generator.generate_case_export()
    positives = transactions.join(generator.generate_cases(), on="transaction_id")
    parties = pl.concat(
        positives.select("case_id", "timestamp", account=role) for role in ("sender", "receiver")
    ).join(generator.generate_accounts(), on="account")
    confirmed = export.filter(status="confirmed")
    matches = confirmed.join(parties, on=["case_id", "customer"], how="left")
    is_in_period = pl.col("timestamp").dt.date().is_between("start", "end").fill_null(False)
    assert matches.select(is_in_period.all()).item()
    assert 0.6 < confirmed["case_id"].n_unique() / parties["case_id"].n_unique() < 0.9
    assert confirmed["customer"].n_unique() < parties["customer"].n_unique() / 2
    cleared = export.filter(status="cleared")
    assert cleared.height > 100
    assert set(cleared["customer"]).isdisjoint(parties["customer"])
    assert export["opened_at"].max() <= transactions["timestamp"].max().date()
    assert_frame_equal(export, SyntheticDataGenerator(200_000, seed=3).generate_case_export())
