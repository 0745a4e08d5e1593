"""The check that stops training when an input column leaks the label.

Such a column is filled in during or after an investigation. A model would use it alone, test
perfectly, and find nothing in new transactions. Every column is screened on a few adjacent rows,
which are cheap to read, and only the candidates are evaluated on a sample of the whole table.
"""

from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
import polars as pl

from amlscore.core.errors import InputError
from amlscore.ingest.reference_tables.accounts import Accounts
from amlscore.ingest.transactions import Transactions
from amlscore.labels.loader import NEGATIVE, POSITIVE, Labels
from amlscore.labels.separability import Separation, find_separation
from amlscore.labels.settings import LabelSettings
from amlscore.labels.splitting import MIN_POSITIVE_COUNT

_MIN_MINORITY_COUNT = MIN_POSITIVE_COUNT  # fewer rows can be separated by chance
_SCREENING_MINORITY_COUNT = 300
_SCREENING_MAJORITY_COUNT = 2_000
_SCREENING_TOLERANCE = 0.15
_SCREENING_BATCH_SIZE = 1_000  # columns
_EVALUATION_MINORITY_COUNT = 20_000
_EVALUATION_MAJORITY_COUNT = 200_000
_EVALUATION_BATCH_SIZE = 32  # columns

# Takes column names and row indices. Yields each name with its values, once or once per party.
type ColumnReader = Callable[[Sequence[str], np.ndarray], Iterator[tuple[str, pl.Series]]]


class _ClassSample(NamedTuple):
    row_indices: np.ndarray
    is_minority: np.ndarray
    majority_weight: float  # the inverse sampling rate of the majority, relative to the minority


def check_label_leakage(
    transactions: Transactions,
    labels: Labels,
    settings: LabelSettings,
    accounts: Accounts | None = None,
) -> None:
    """Raise InputError if a column that `settings.allow_leaks` does not list leaks `labels`."""
    allowed_patterns = [pattern.casefold() for pattern in settings.allow_leaks]
    leaks = {}
    for column, separation in find_leaks(transactions, labels, accounts).items():
        name = column.removeprefix("attribute:").removeprefix("identifier:")
        is_allowed = name.casefold() in allowed_patterns or any(
            fnmatchcase(name.casefold(), pattern) for pattern in allowed_patterns
        )
        if not is_allowed:
            leaks[name] = separation
    if leaks:
        details = "".join(
            f"\n  {name}: alone, it selects {separation.recall:.0%} of one class "
            f"with {separation.precision:.0%} precision"
            for name, separation in leaks.items()
        )
        raise InputError(
            f"{'A column leaks' if len(leaks) == 1 else 'Columns leak'} the label:{details}\n"
            "A value that is filled in during or after an investigation makes a model that tests "
            "well and finds nothing. Remove the column from the config or, if it is known when the "
            "transaction is booked, list it under labels.allow_leaks."
        )


def find_leaks(
    transactions: Transactions, labels: Labels, accounts: Accounts | None
) -> dict[str, Separation]:
    """Return the columns, by internal name, that identify the positive or the covered rows."""
    is_positive = labels.values == POSITIVE
    is_negative = labels.values == NEGATIVE
    if not labels.needs_inference:
        return _find_separating_columns(transactions, is_positive, is_negative, accounts)
    is_negative[labels.covered_rows] = False
    leaks = _find_separating_columns(transactions, is_positive, is_negative, accounts)
    is_positive[labels.covered_rows] = True
    return leaks | _find_separating_columns(transactions, is_positive, is_negative, accounts)


def _find_separating_columns(
    transactions: Transactions,
    is_positive: np.ndarray,
    is_negative: np.ndarray,
    accounts: Accounts | None,
) -> dict[str, Separation]:
    is_minority, is_majority = sorted((is_positive, is_negative), key=np.count_nonzero)
    minority_rows = np.flatnonzero(is_minority)
    if len(minority_rows) < _MIN_MINORITY_COUNT:
        return {}
    adjacent_sample = _sample_adjacent_rows(minority_rows, is_majority)
    leaks: dict[str, Separation] = {}
    for names, read_columns in _list_column_readers(transactions, accounts):
        candidates = _evaluate_columns(
            names, read_columns, adjacent_sample, _SCREENING_BATCH_SIZE, _SCREENING_TOLERANCE
        )
        if candidates:
            sample = _sample_full_table(minority_rows, is_majority)
            types = transactions.table.take(sample.row_indices, ["type"])["type"]
            type_codes = types.rank("dense").fill_null(0).to_numpy()
            leaks |= _evaluate_columns(
                [*candidates], read_columns, sample, _EVALUATION_BATCH_SIZE, type_codes=type_codes
            )
    if accounts is not None:
        leaks |= _find_account_flags(transactions, np.flatnonzero(is_positive), accounts)
    return leaks


def _evaluate_columns(
    names: list[str],
    read_columns: ColumnReader,
    sample: _ClassSample,
    batch_size: int,
    tolerance: float = 0.0,
    type_codes: np.ndarray | None = None,
) -> dict[str, Separation]:
    leaks = {}
    for batch in batched(names, batch_size, strict=False):
        for name, values in read_columns(list(batch), sample.row_indices):
            separation = find_separation(
                values, sample.is_minority, sample.majority_weight, tolerance, type_codes
            )
            if separation:
                leaks[name] = separation
    return leaks


def _sample_adjacent_rows(minority_rows: np.ndarray, is_majority: np.ndarray) -> _ClassSample:
    offset = max((len(minority_rows) - _SCREENING_MINORITY_COUNT) // 2, 0)
    sampled_minority = minority_rows[offset:][:_SCREENING_MINORITY_COUNT]
    start = max(int(sampled_minority[0]) - _SCREENING_MAJORITY_COUNT, 0)
    end = sampled_minority[-1] + _SCREENING_MAJORITY_COUNT
    sampled_majority = start + _sample_members(is_majority[start:end], _SCREENING_MAJORITY_COUNT)
    if len(sampled_majority) < _SCREENING_MINORITY_COUNT:  # the table is sorted by its label
        sampled_majority = _sample_members(is_majority, _SCREENING_MAJORITY_COUNT)
    sample = _merge_classes(sampled_minority, len(minority_rows), sampled_majority, is_majority)
    # With a higher weight, one majority row of this small sample could clear a column.
    return sample._replace(majority_weight=min(sample.majority_weight, 1))


def _sample_full_table(minority_rows: np.ndarray, is_majority: np.ndarray) -> _ClassSample:
    stride = -(-len(minority_rows) // _EVALUATION_MINORITY_COUNT)
    sampled_majority = _sample_members(is_majority, _EVALUATION_MAJORITY_COUNT)
    return _merge_classes(
        minority_rows[::stride], len(minority_rows), sampled_majority, is_majority
    )


def _sample_members(is_member: np.ndarray, count: int) -> np.ndarray:
    """Return about `count` sorted indices at which `is_member` is true, without listing all."""
    member_count = int(np.count_nonzero(is_member))
    if member_count <= 2 * count:
        return np.flatnonzero(is_member)[:: max(member_count // count, 1)]
    draw_count = count * len(is_member) // member_count
    indices = np.random.default_rng(0).integers(len(is_member), size=draw_count)
    return np.unique(indices[is_member[indices]])


def _merge_classes(
    sampled_minority: np.ndarray,
    minority_count: int,
    sampled_majority: np.ndarray,
    is_majority: np.ndarray,
) -> _ClassSample:
    row_indices = np.concatenate([sampled_minority, sampled_majority])
    order = row_indices.argsort()
    majority_weight = int(np.count_nonzero(is_majority)) / len(sampled_majority)
    minority_weight = minority_count / len(sampled_minority)
    return _ClassSample(
        row_indices=row_indices[order],
        is_minority=order < len(sampled_minority),
        majority_weight=majority_weight / minority_weight,
    )


def _list_column_readers(
    transactions: Transactions, accounts: Accounts | None
) -> Iterator[tuple[list[str], ColumnReader]]:
    """The amount is not checked: it is known at booking, however predictive it is."""
    columns = transactions.table.scan().collect_schema().names()
    field_names: list[str] = [name for name in ("type", "currency") if name in transactions.fields]
    field_names += [name for name in columns if name.startswith("identifier:")]
    yield field_names, lambda names, rows: _iter_columns(transactions.table.take(rows, names))
    yield (
        [*transactions.extra_names],
        lambda names, rows: _iter_columns(transactions.read_extras(names, rows)),
    )
    if accounts is not None:
        yield _list_attributes(accounts), partial(_read_attributes, transactions, accounts)


def _iter_columns(frame: pl.DataFrame) -> Iterator[tuple[str, pl.Series]]:
    return ((values.name, values) for values in frame.iter_columns())


def _list_attributes(accounts: Accounts) -> list[str]:
    return [name for name in accounts.frame.columns if name not in ("account", "customer")]


def _read_attributes(
    transactions: Transactions, accounts: Accounts, names: Sequence[str], row_indices: np.ndarray
) -> Iterator[tuple[str, pl.Series]]:
    """Yield each party's value, and the number of parties whose value differs from the mode."""
    parties = transactions.table.take(row_indices, ["sender", "receiver"])
    frame = accounts.frame.select("account", *names)
    senders, receivers = (
        parties.join(frame, left_on=role, right_on="account", how="left", maintain_order="left")
        for role in parties.columns
    )
    for name in names:
        mode = frame[name].mode().sort().head(1)
        differs = [
            party[name].is_not_null() & party[name].ne_missing(mode)
            for party in (senders, receivers)
        ]
        yield name, senders[name]
        yield name, receivers[name]
        yield name, differs[0].cast(pl.Float32) + differs[1].cast(pl.Float32)


def _find_account_flags(
    transactions: Transactions, positive_rows: np.ndarray, accounts: Accounts
) -> dict[str, Separation]:
    """Return the attributes that identify the accounts of `positive_rows`.

    The check on rows misses them, because most transactions of those accounts are legitimate.
    """
    parties = transactions.table.take(positive_rows, ["sender", "receiver"])
    is_sender, is_receiver = (
        accounts.frame["account"].is_in(party.drop_nulls().implode()).to_numpy()
        for party in parties.iter_columns()
    )
    return {
        name: separation
        for is_involved in (is_sender, is_receiver, is_sender | is_receiver)
        if _MIN_MINORITY_COUNT <= np.count_nonzero(is_involved) <= len(is_involved) / 2
        for name in _list_attributes(accounts)
        if (separation := find_separation(accounts.frame[name], is_involved))
    }
