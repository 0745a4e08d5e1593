"""Map accounts to parties: customers, the bank's other accounts, and counterparties.

A party key has the form `TYPE:ID`, such as `customer:C123`. Customers and accounts are subjects.
A counterparty is an account at another bank, and is never alerted.
"""

from dataclasses import dataclass
from enum import StrEnum

import polars as pl

SIDES = ("sender", "receiver")
PARTY_COLUMNS = ("sender_party", "receiver_party")


class PartyType(StrEnum):
    CUSTOMER = "customer"
    ACCOUNT = "account"
    COUNTERPARTY = "counterparty"
    TRANSACTION = "transaction"  # The subject of a transaction that has no side in the bank.


@dataclass(frozen=True)
class PartyDirectory:
    """What is known about accounts.

    Attributes:
        accounts: The accounts table: `account`, and optionally `customer`, `country` and
            `attribute:NAME` columns. An account that it lacks is a counterparty.
        internal_accounts: Without an accounts table, the bank's own accounts, if the input
            distinguishes them. If both attributes are None, every account is a subject.
    """

    accounts: pl.DataFrame | None = None
    internal_accounts: pl.Series | None = None

    def describe_accounts(self, accounts: pl.Series) -> pl.DataFrame:
        """Return `account`, `party` and `country` for each distinct value of `accounts`."""
        frame = accounts.drop_nulls().unique().alias("account").to_frame()
        is_internal = pl.lit(True)
        if self.accounts is not None:
            known = self.accounts.filter(pl.col("account").is_in(frame["account"].implode()))
            frame = frame.join(known, on="account", how="left")
            is_internal = pl.col("account").is_in(known["account"].implode())
        elif self.internal_accounts is not None:
            is_internal = pl.col("account").is_in(self.internal_accounts.implode())
        absent = [name for name in ("customer", "country") if name not in frame.columns]
        party = (
            pl.when(pl.col("customer").is_not_null())
            .then(f"{PartyType.CUSTOMER}:" + pl.col("customer"))
            .when(is_internal)
            .then(f"{PartyType.ACCOUNT}:" + pl.col("account"))
            .otherwise(f"{PartyType.COUNTERPARTY}:" + pl.col("account"))
        )
        frame = frame.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
        return frame.select("account", party.alias("party"), "country")

    def add_parties(self, transactions: pl.DataFrame) -> pl.DataFrame:
        """Add the party key and country of `sender` and `receiver`; null for a null account."""
        if self.accounts is None and self.internal_accounts is None:
            for side in SIDES:
                party = (f"{PartyType.ACCOUNT}:" + pl.col(side)).alias(f"{side}_party")
                country = pl.lit(None, pl.String).alias(f"{side}_country")
                transactions = transactions.with_columns(party, country)
            return transactions
        described = self.describe_accounts(pl.concat([transactions[side] for side in SIDES]))
        for side in SIDES:
            names = {"account": side, "party": f"{side}_party", "country": f"{side}_country"}
            transactions = transactions.join(
                described.rename(names), on=side, how="left", maintain_order="left"
            )
        return transactions

    def list_accounts(self, parties: pl.Series) -> pl.DataFrame:
        """Return `party` and `account` for every account of the party keys in `parties`."""
        frame = parties.drop_nulls().unique().alias("party").to_frame()
        frame = frame.with_columns(account=extract_party_id(pl.col("party")))
        party_type = extract_party_type(pl.col("party"))
        single = frame.filter(party_type.is_in([PartyType.ACCOUNT, PartyType.COUNTERPARTY]))
        customers = frame.filter(party_type == PartyType.CUSTOMER).rename({"account": "customer"})
        if self.accounts is None or "customer" not in self.accounts.columns:
            return single
        owned = self.accounts.select("customer", "account").join(customers, on="customer")
        return pl.concat([single, owned.select("party", "account")])


def build_party_key(subject_type: str = "subject_type", subject: str = "subject") -> pl.Expr:
    """Return the party key of the columns named `subject_type` and `subject`."""
    return pl.concat_str(subject_type, subject, separator=":")


def extract_party_type(party: pl.Expr) -> pl.Expr:
    return party.str.splitn(":", 2).struct.field("field_0")


def extract_party_id(party: pl.Expr) -> pl.Expr:
    return party.str.splitn(":", 2).struct.field("field_1")


def is_subject(party: pl.Expr) -> pl.Expr:
    """Return whether the party key `party` is neither null nor a counterparty."""
    return party.str.starts_with(f"{PartyType.COUNTERPARTY}:").not_().fill_null(False)


def split_party_key(party: str) -> tuple[PartyType, str]:
    party_type, _, party_id = party.partition(":")
    return PartyType(party_type), party_id
