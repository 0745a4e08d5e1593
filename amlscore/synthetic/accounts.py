"""The accounts and customers of a synthetic bank."""

import numpy as np
import polars as pl

from amlscore.synthetic.payments import CURRENCIES, EXTERNAL_ACCOUNT

_CURRENCY_PROBABILITIES = (0.7, 0.15, 0.1, 0.05)
_COUNTRIES = ("US", "DE", "CN", "JP")  # in the order of CURRENCIES
_ROWS_PER_ACCOUNT = 60
_MIN_ACCOUNT_COUNT = 60
_HUB_COUNT = 3
_PERSONAL_FRACTION = 0.88
_LOW_ACTIVITY_FRACTION = 0.45
_SECOND_ACCOUNT_PROBABILITY = 0.12


class Population:
    """The account indices by role, for a bank with `row_count` transactions.

    Personal accounts come first; adjacent indices belong to people who know each other.
    Business accounts follow, starting with the hubs.
    """

    def __init__(self, row_count: int, rng: np.random.Generator) -> None:
        account_count = max(row_count // _ROWS_PER_ACCOUNT, _MIN_ACCOUNT_COUNT)
        accounts = np.arange(account_count, dtype=np.int32)
        personal_count = int(_PERSONAL_FRACTION * account_count)
        self.personal, businesses = np.split(accounts, [personal_count])
        self.hubs, self.merchants = np.split(businesses, [_HUB_COUNT])

        # Students, pensioners and second accounts have no salary and few payments.
        is_low_activity = rng.permutation(personal_count) < _LOW_ACTIVITY_FRACTION * personal_count
        self.low_activity = self.personal[is_low_activity]
        self.salaried = self.personal[~is_low_activity]
        # Each personal account is repeated in proportion to its payment frequency.
        frequencies = np.where(is_low_activity, 1, rng.integers(3, 20, personal_count))
        self.weighted_personal = self.personal.repeat(frequencies)

        self.amount_scales = rng.lognormal(0, 0.4, account_count)
        currencies = rng.choice(len(CURRENCIES), account_count, p=_CURRENCY_PROBABILITIES)
        self.currencies = currencies.astype(np.int8)
        is_first_account = rng.random(account_count) > _SECOND_ACCOUNT_PROBABILITY
        is_first_account |= accounts >= personal_count
        self._customer_numbers = rng.permutation(account_count + 1)[np.cumsum(is_first_account)]
        self.account_ids = _format_ids("A", rng.permutation(account_count))

    def to_frame(self) -> pl.DataFrame:
        """Return the accounts table, with one row for each account index."""
        is_business = np.arange(len(self.account_ids)) >= len(self.personal)
        return pl.DataFrame(
            {
                "account": self.account_ids,
                "customer": _format_ids("C", self._customer_numbers),
                "country": pl.Series(_COUNTRIES)[self.currencies],
                "segment": np.where(is_business, "business", "personal"),
            }
        )

    def get_currencies(self, senders: np.ndarray, receivers: np.ndarray) -> np.ndarray:
        """Return each payment's currency index: the sender's, or else the receiver's."""
        return self.currencies[np.where(senders == EXTERNAL_ACCOUNT, receivers, senders)]


def _format_ids(prefix: str, numbers: np.ndarray) -> pl.Series:
    return prefix + pl.Series(numbers).cast(pl.String).str.zfill(8)
