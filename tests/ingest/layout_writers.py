"""Small synthetic files in the layouts of public data sets. Each writer returns the data file."""

import numpy as np
import polars as pl

from amlscore.synthetic.generator import generate_transactions

ROW_COUNT = 1_000
TIME = pl.col("timestamp")
LABEL = pl.col("is_laundering").cast(pl.Int8)
ELAPSED = TIME - TIME.min().dt.truncate("1d")
ROW_NUMBER = pl.int_range(1, pl.len() + 1)


def get_account_number(side):
    return pl.col(side).str.slice(1).cast(pl.Int64).fill_null(9_999)


def repeat_values(*values):
    return pl.lit(pl.Series(values)).gather(ROW_NUMBER % len(values))


def write_columns(path, *columns, header=None, **options):
    """`columns` are pairs of a name and an expression over the synthetic table."""
    frame = generate_transactions(ROW_COUNT, seed=1).select(**dict(columns))
    if path.suffix == ".parquet":
        frame.write_parquet(path)
    elif header:
        path.write_text(f"{header}\n{frame.write_csv(include_header=False)}")
    else:
        frame.write_csv(path, **options)
    return path


def write_cases(directory, id_column):
    frame = (
        generate_transactions(ROW_COUNT, seed=1)
        .with_columns(ROW_NUMBER.alias(id_column))
        .filter("is_laundering")
    )
    cases = frame.select(id_column, case_id=ROW_NUMBER // 5, typology=pl.lit("fan_in"))
    cases.write_csv(directory / "cases.csv")


def write_amlworld(directory):
    def build_party_columns(side):
        return [
            (f"{side} bank", (get_account_number(side) % 7).cast(pl.String).str.zfill(3)),
            (side, pl.format("800E{}", get_account_number(side))),
        ]

    amount = pl.when(ROW_NUMBER == 9).then(1e12).otherwise("amount")
    name = pl.col("currency").replace({"USD": "US Dollar", "EUR": "Euro", "JPY": "Yen"})
    return write_columns(
        directory / "HI-Small_Trans.csv",
        ("time", TIME.dt.strftime("%Y/%m/%d %H:%M")),
        *build_party_columns("sender"),
        *build_party_columns("receiver"),
        *zip("abcdef", [amount, name, amount, name, "type", LABEL], strict=True),
        header="Timestamp,From Bank,Account,To Bank,Account,Amount Received,Receiving Currency,"
        "Amount Paid,Payment Currency,Payment Format,Is Laundering",
    )


def write_saml_d(directory):
    typology = pl.when("is_laundering").then(pl.lit("Smurfing")).otherwise(pl.lit("Normal_Fan_Out"))
    return write_columns(
        directory / "SAML-D.csv",
        ("Time", TIME.dt.strftime("%H:%M:%S")),
        ("Date", TIME.dt.date()),
        ("Sender_account", get_account_number("sender")),
        ("Receiver_account", get_account_number("receiver")),
        ("Amount", "amount"),
        ("Payment_currency", "currency"),
        ("Received_currency", "currency"),
        ("Sender_bank_location", repeat_values("UK", "Spain")),
        ("Receiver_bank_location", repeat_values("UK", "UAE", "India")),
        ("Payment_type", "type"),
        ("Is_laundering", LABEL),
        ("Laundering_type", typology),
    )


def write_paysim(directory):
    return write_columns(
        directory / "PS_log.csv",
        ("step", ELAPSED.dt.total_hours()),
        ("type", "type"),
        ("amount", "amount"),
        ("nameOrig", pl.format("C{}", get_account_number("sender"))),
        ("oldbalanceOrg", repeat_values(0.0, 170.5)),
        ("newbalanceOrig", repeat_values(0.0, 60.25)),
        ("nameDest", pl.format("C{}", get_account_number("receiver"))),
        ("oldbalanceDest", repeat_values(0.0, 21.0, 900.0)),
        ("newbalanceDest", repeat_values(0.0, 44.0)),
        ("isFraud", LABEL),
        ("isFlaggedFraud", pl.lit(0)),
    )


def write_amlsim(directory):
    return write_columns(
        directory / "transactions.csv",
        ("tran_id", ROW_NUMBER),
        ("orig_acct", get_account_number("sender")),
        ("bene_acct", get_account_number("receiver")),
        ("tx_type", "type"),
        ("base_amt", "amount"),
        ("tran_timestamp", TIME.dt.strftime("%Y-%m-%dT00:00:00Z")),
        ("is_sar", pl.col("is_laundering").cast(pl.String).str.to_titlecase()),
        ("alert_id", pl.when("is_laundering").then(ROW_NUMBER // 100).otherwise(-1)),
    )


def write_amlsim_sample(directory):
    frame = generate_transactions(ROW_COUNT, seed=1)
    sides = [
        frame.select(nodeid=get_account_number(side), isFraud=LABEL)
        for side in ("sender", "receiver")
    ]
    pl.concat(sides).group_by("nodeid").max().write_parquet(directory / "accounts.parquet")
    return write_columns(
        directory / "transactions.parquet",
        ("sourceNodeId", get_account_number("sender")),
        ("targetNodeId", get_account_number("receiver")),
        ("value", "amount"),
        ("time", ELAPSED.dt.total_days()),
    )


def write_berka(directory):
    write_cases(directory, "trans_id")
    is_credit = pl.col("sender").is_null()
    is_transfer = ~is_credit & pl.col("receiver").is_not_null()
    return write_columns(
        directory / "trans.asc",
        ("trans_id", ROW_NUMBER),
        (
            "account_id",
            pl.when(is_credit)
            .then(get_account_number("receiver"))
            .otherwise(get_account_number("sender")),
        ),
        ("date", TIME.dt.offset_by("-32y").dt.strftime("%y%m%d").cast(pl.Int64)),
        (
            "type",
            pl.when(is_credit).then(pl.lit("PRIJEM")).otherwise(repeat_values("VYDAJ", "VYBER")),
        ),
        ("operation", "type"),
        ("amount", "amount"),
        ("balance", repeat_values(700.0, 1200.5)),
        ("k_symbol", repeat_values("", "SIPO", " ")),
        ("bank", pl.when(is_transfer).then(pl.lit("AB"))),
        ("account", pl.when(is_transfer).then(get_account_number("receiver"))),
        separator=";",
        quote_style="non_numeric",
    )


def write_ulb_cards(directory):
    noise = np.random.default_rng(0).normal(size=(28, ROW_COUNT))
    seconds = ELAPSED.dt.total_seconds().cast(pl.String)
    return write_columns(
        directory / "creditcard.csv",
        ("Time", pl.when(ROW_NUMBER == 4).then(pl.lit("1e+05")).otherwise(seconds)),
        *((f"V{i}", LABEL + pl.Series(values)) for i, values in enumerate(noise, 1)),
        ("Amount", "amount"),
        ("Class", LABEL),
        quote_style="always",
    )


def write_tide(directory):
    write_cases(directory, "transaction_id")
    accounts = generate_transactions(ROW_COUNT, seed=1).select(
        account=pl.col("sender").drop_nulls().unique().sort()
    )
    accounts.with_columns(
        category=repeat_values("Savings", "Current", "CASH"),
        country=repeat_values("USA", "FR"),
        customer=pl.format("individual_{}", ROW_NUMBER // 2),
    ).write_csv(directory / "accounts.csv")
    return write_canonical_columns(directory, TIME.dt.truncate("1m"), "currency")


def write_amlgentex(directory):
    write_cases(directory, "transaction_id")
    return write_canonical_columns(directory, TIME.dt.truncate("1d"))


def write_canonical_columns(directory, times, *other_names):
    names = ("sender", "receiver", "amount", "type", "is_laundering", *other_names)
    columns = [
        ("transaction_id", ROW_NUMBER),
        ("timestamp", times),
        *((name, name) for name in names),
    ]
    return write_columns(directory / "transactions.parquet", *columns)


def write_layout(name, directory):
    """Write the files for configs/layouts/`name`.yaml, and return the transactions file."""
    return globals()[f"write_{name.replace('-', '_')}"](directory)
