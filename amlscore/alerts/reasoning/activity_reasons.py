"""Reasons that compare a subject's recent payments with its own earlier ones.

The window is the shortest of 7, 14 and 30 calendar days that covers the subject's flagged
transactions. "Usually" is the mean over the windows of that length in the 60 days before it.
"""

import math
from collections.abc import Callable
from datetime import datetime, time, timedelta

import numpy as np

from amlscore.alerts.cases.links import MAX_FLOW_DELAY, MAX_FLOW_RATIO, MIN_FLOW_RATIO
from amlscore.alerts.reasoning.activity import NO_CODE, Activity
from amlscore.alerts.reasoning.query import (
    Reason,
    ReasonQuery,
    describe_transaction,
    format_party,
    format_payment,
)
from amlscore.alerts.reasoning.text import (
    CurrencyTotal,
    format_count,
    format_date,
    format_delay,
    format_mean_money,
    format_money,
    format_ratio,
    format_totals,
    join_phrases,
)
from amlscore.alerts.reasoning.topics import Topic, TopicKind

_WINDOW_DAYS = (7, 14, 30)
_BASELINE_DAYS = 60
_UNUSUAL_FACTOR = 2  # For counts and totals, against their mean.
_UNUSUAL_AMOUNT_FACTOR = 3  # For one amount, against the median.
_TAIL_FRACTION = 0.1
_MIN_UNUSUAL_COUNT = 3
_MIN_INACTIVE_DAYS = 21
_ROUND_UNIT = 100
_DAY = np.timedelta64(1, "D")
_NO_HISTORY = "there is no earlier history to compare with"

type Predicate = Callable[[np.ndarray], np.ndarray]


class ActivityReasons:
    """Computes the reasons of one query from its subject's activity.

    Args:
        query: The subject and its top transaction.
        activity: The subject's postings.
        history_start: The time from which `activity` is complete.
        confirmed_rows: The transactions that are confirmed as laundering.
    """

    def __init__(
        self,
        query: ReasonQuery,
        activity: Activity,
        history_start: datetime,
        confirmed_rows: np.ndarray,
    ) -> None:
        self._query = query
        self._activity = activity
        self._confirmed_rows = confirmed_rows
        first_day = np.datetime64(history_start, "D")
        if history_start.time() != time.min:
            first_day += _DAY
        self._top_day = np.datetime64(query.transaction.timestamp, "D")
        self._lookback_start = max(self._top_day - _BASELINE_DAYS * _DAY, first_day)
        last_day = min(
            np.datetime64(query.period_end, "D"), self._top_day + (_WINDOW_DAYS[-1] - 1) * _DAY
        )
        flagged_days = (last_day - np.datetime64(query.period_start, "D")) // _DAY + 1
        self._days = next((days for days in _WINDOW_DAYS if days >= flagged_days), _WINDOW_DAYS[-1])
        start = last_day - (self._days - 1) * _DAY
        available_days = int((start - first_day) // _DAY)
        self._period_count = max(min(available_days, _BASELINE_DAYS) // self._days, 0)
        self._baseline_start = start - self._period_count * self._days * _DAY
        self._window = activity.select_period(start, last_day + _DAY)
        self._baseline = activity.select_period(self._baseline_start, start)
        self._when = f"in the {self._days} days to {format_date(last_day.item())}"
        top = self._window[self._window["row"] == query.transaction.row]
        self._top = top[0] if len(top) else None  # None for a transfer between own accounts.

    def compute_reason(self, topic: Topic) -> Reason | None:
        """Return the reason about `topic`, or None if the activity holds nothing to say."""
        is_outgoing = self._query.is_outgoing != topic.is_reversed
        match topic.kind:
            case TopicKind.VOLUME:
                return _require_several(self._compare_payments(is_outgoing, ""))
            case TopicKind.COUNTERPARTIES:
                return self._compare_counterparties(is_outgoing)
            case TopicKind.CROSS_BORDER:
                return self._compare_cross_border(is_outgoing)
            case TopicKind.NEAR_THRESHOLD:
                qualifier = " just under the reporting threshold"
                return self._compare_payments(is_outgoing, qualifier, _is_near_threshold)
            case TopicKind.ROUND_AMOUNTS:
                qualifier = f" in multiples of {_ROUND_UNIT}"
                return self._compare_payments(is_outgoing, qualifier, _is_round)
            case TopicKind.CONFIRMED:
                return self._count_confirmed()
        if self._top is None:
            return None
        match topic.kind:
            case TopicKind.TYPE:
                reason = self._compare_like_top("type", lambda name: f" of type {name}")
                return _require_several(reason)
            case TopicKind.PAIR:
                return self._compare_pair()
            case TopicKind.AMOUNT:
                return self._compare_amount(self._top)
            case TopicKind.FLOW:
                return self._match_flow(self._top)
            case TopicKind.INACTIVITY:
                return self._measure_inactivity(self._top)
        return None

    def _select_postings(
        self, is_outgoing: bool, predicate: Predicate | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the matching postings of the window and of the baseline."""
        selections = []
        for postings in (self._window, self._baseline):
            mask = postings["is_outgoing"] == is_outgoing
            selections.append(postings[mask & predicate(postings) if predicate else mask])
        return selections[0], selections[1]

    def _compare_payments(
        self, is_outgoing: bool, qualifier: str, predicate: Predicate | None = None
    ) -> Reason | None:
        window, baseline = self._select_postings(is_outgoing, predicate)
        if not len(window):
            return None
        phrase = f"in {format_count(len(window), 'payment')}{qualifier}"
        counts = (len(window), len(baseline))
        return self._compare_with_baseline(is_outgoing, window, baseline, phrase, "payment", counts)

    def _compare_like_top(self, field: str, qualify: Callable[[str], str]) -> Reason | None:
        """Compare the payments that share the value of `field` with the top transaction."""
        assert self._top is not None
        code = self._top[field]
        value = self._activity.values[field][code]
        if value is None:
            return None
        return self._compare_payments(
            self._query.is_outgoing, qualify(value), lambda postings: postings[field] == code
        )

    def _compare_pair(self) -> Reason | None:
        is_outgoing = self._query.is_outgoing
        preposition = "to" if is_outgoing else "from"
        reason = self._compare_like_top(
            "counterparty", lambda party: f" {preposition} {format_party(party)}"
        )
        if reason is None or len(reason.rows) > 1 or not self._period_count:
            return reason
        assert self._top is not None
        counterparty = self._top["counterparty"]
        _, baseline = self._select_postings(
            is_outgoing, lambda p: p["counterparty"] == counterparty
        )
        if len(baseline):
            return reason
        days = int((self._top_day - self._baseline_start) // _DAY)
        statement = describe_transaction(self._query, has_timestamps=True)
        history = f"{'sent' if is_outgoing else 'received'} nothing {preposition} that party"
        return reason._replace(sentence=f"{statement}; it {history} in the {days} days before")

    def _compare_cross_border(self, is_outgoing: bool) -> Reason | None:
        window, _ = self._select_postings(is_outgoing, _is_cross_border)
        names = self._activity.values["foreign_country"]
        countries = [str(names[code]) for code in np.unique(window["foreign_country"]).tolist()]
        direction = "abroad" if is_outgoing else "from abroad"
        qualifier = f" {direction} ({join_phrases(countries, limit=4)})"
        return self._compare_payments(is_outgoing, qualifier, _is_cross_border)

    def _compare_counterparties(self, is_outgoing: bool) -> Reason | None:
        window, baseline = self._select_postings(is_outgoing, _has_counterparty)
        counterparties = np.unique(window["counterparty"])
        if len(counterparties) < 2:
            return None
        noun = "payee" if is_outgoing else "payer"
        phrase = f"{'to' if is_outgoing else 'from'} {format_count(len(counterparties), noun)}"
        if len(baseline):
            new_count = len(np.setdiff1d(counterparties, baseline["counterparty"]))
            phrase += f" ({new_count:,} new)"
        periods = (baseline["timestamp"] - self._baseline_start) // (self._days * _DAY)
        baseline_count = len(np.unique(periods << 32 | baseline["counterparty"]))
        counts = (len(counterparties), baseline_count)
        return self._compare_with_baseline(is_outgoing, window, baseline, phrase, noun, counts)

    def _compare_with_baseline(
        self,
        is_outgoing: bool,
        window: np.ndarray,
        baseline: np.ndarray,
        phrase: str,
        noun: str,
        counts: tuple[int, int],
    ) -> Reason:
        """Return the sentence. `counts` are of `noun`: in the window, and in all the baseline."""
        convert = self._activity.needs_conversion(window, baseline)
        totals = self._activity.sum_amounts(window, convert)
        money = ("the equivalent of " if convert else "") + (format_totals(totals) or "money")
        verb = "sent" if is_outgoing else "received"
        statement = f"{self._query.subject_name} {verb} {money} {phrase} {self._when}"
        count, baseline_count = counts
        rows = window["row"]
        baseline_days = self._period_count * self._days
        if not self._period_count:
            return Reason(f"{statement}; {_NO_HISTORY}", count >= _MIN_UNUSUAL_COUNT, rows)
        if not baseline_count:
            return Reason(f"{statement}; none in the {baseline_days} days before", True, rows)

        mean_count = baseline_count / self._period_count
        means = {
            currency: total / self._period_count
            for currency, total in self._activity.sum_amounts(baseline, convert)
        }
        ratios = [count / mean_count, *_compute_total_ratio(totals, means)]
        is_high = ratios[-1] >= _UNUSUAL_FACTOR or (
            ratios[0] >= _UNUSUAL_FACTOR and count >= _MIN_UNUSUAL_COUNT
        )
        is_low = max(ratios) <= 1 / _UNUSUAL_FACTOR
        usual = f"usually {format_count(mean_count, noun)}{_format_means(totals, means)}"
        if mean_count < 1:  # A total is easier to read than a fraction of a payment.
            money = format_totals(self._activity.sum_amounts(baseline, convert))
            if noun != "payment":
                baseline_count = len(np.unique(baseline["counterparty"]))
            items = format_count(baseline_count, noun) + (f", for {money}," if money else "")
            usual = f"against {items} in the {baseline_days} days before"
        sentence = f"{statement}{', which is low' if is_low else ''}; {usual}"
        return Reason(sentence, is_high or is_low, rows, is_low)

    def _compare_amount(self, top: np.void) -> Reason | None:
        if math.isnan(top["amount"]):
            return None
        statement = describe_transaction(self._query, has_timestamps=True)
        start = self._lookback_start
        days = int((self._top_day - start) // _DAY)
        if days <= 0:
            return Reason(f"{statement}; {_NO_HISTORY}", False)
        earlier = self._activity.select_period(start, self._top_day)
        amounts = earlier["amount"][
            (earlier["is_outgoing"] == top["is_outgoing"])
            & (earlier["currency"] == top["currency"])
            & ~np.isnan(earlier["amount"])
        ]
        currency = self._query.transaction.currency
        verb = "sent" if top["is_outgoing"] else "received"
        before = (
            f"{f' in {currency}' if currency else ''} in the {format_count(days, 'day')} before"
        )
        if not len(amounts):
            return Reason(f"{statement}; it {verb} nothing{before}", True)
        median = float(np.median(amounts))
        level = ""
        larger_fraction = np.count_nonzero(amounts > top["amount"]) / len(amounts)
        if top["amount"] > _UNUSUAL_AMOUNT_FACTOR * median and larger_fraction <= _TAIL_FRACTION:
            level = ", which is high"
        elif top["amount"] * _UNUSUAL_AMOUNT_FACTOR < median:
            level = ", which is low"
        payments = "only payment"
        if len(amounts) > 1:
            payments = f"median of the {format_count(len(amounts), 'payment')}"
        usual = f"the {payments} that it {verb}{before} is {format_money(median, currency)}"
        return Reason(f"{statement}{level}; {usual}", bool(level), is_low=top["amount"] < median)

    def _match_flow(self, top: np.void) -> Reason | None:
        """Pair the top transaction with the nearest opposite one of nearly the same amount."""
        start = top["timestamp"] - (MAX_FLOW_DELAY if top["is_outgoing"] else timedelta(0))
        end = start + MAX_FLOW_DELAY + timedelta(microseconds=1)
        others = self._activity.select_period(start, end)
        others = others[others["is_outgoing"] != top["is_outgoing"]]
        field = "base_amount" if self._activity.base_currency else "amount"
        sent, received = (top, others) if top["is_outgoing"] else (others, top)
        matches = others[
            (sent[field] >= MIN_FLOW_RATIO * received[field])
            & (sent[field] <= MAX_FLOW_RATIO * received[field])
        ]
        if not len(matches) or not top[field] > 0:
            return None
        receipt, payment = (matches[-1], top) if top["is_outgoing"] else (top, matches[0])
        delay = (payment["timestamp"] - receipt["timestamp"]).item()
        later = f"{format_delay(delay)} later" if delay else "on the same day"
        sentence = (
            f"{self._query.subject_name} {self._format_posting(receipt)} on "
            f"{format_date(receipt['timestamp'].item())} and, {later}, "
            f"{self._format_posting(payment)}"
        )
        if receipt["currency"] == payment["currency"]:
            sentence += f", {format_ratio(payment['amount'] / receipt['amount'])} of the amount"
        elif self._activity.base_currency:
            sentence += f", {format_ratio(payment[field] / receipt[field])} of the value"
        return Reason(sentence, True, np.sort([receipt["row"], payment["row"]]))

    def _measure_inactivity(self, top: np.void) -> Reason | None:
        start = self._lookback_start
        earlier = self._activity.select_period(start, self._top_day)
        earlier = earlier[earlier["is_outgoing"] == top["is_outgoing"]]
        if len(earlier):
            start = earlier["timestamp"][-1].astype("M8[D]") + _DAY
        days = int((self._top_day - start) // _DAY)
        if days < _MIN_INACTIVE_DAYS:
            return None
        statement = describe_transaction(self._query, has_timestamps=True)
        verb = "sent" if top["is_outgoing"] else "received"
        sentence = f"{statement}; it {verb} nothing in the {days} days before"
        return Reason(sentence, True, earlier["row"][-1:])

    def _count_confirmed(self) -> Reason | None:
        start = self._lookback_start
        rows = self._activity.select_period(start, self._top_day)["row"]
        rows = rows[np.isin(rows, self._confirmed_rows)]
        if not len(rows):
            return None
        days = format_count(int((self._top_day - start) // _DAY), "day")
        sentence = (
            f"{self._query.subject_name} had {format_count(len(rows), 'transaction')} confirmed as "
            f"laundering in the {days} before {format_date(self._top_day.item())}"
        )
        return Reason(sentence, True, rows)

    def _format_posting(self, posting: np.void) -> str:
        values = self._activity.values
        return format_payment(
            bool(posting["is_outgoing"]),
            float(posting["amount"]),
            values["currency"][posting["currency"]],
            values["counterparty"][posting["counterparty"]],
        )


def _require_several(reason: Reason | None) -> Reason | None:
    """A high total of one payment is not reported, since the topic AMOUNT states it better."""
    if reason is not None and len(reason.rows) == 1 and not reason.is_low:
        return reason._replace(is_unusual=False)
    return reason


def _compute_total_ratio(
    totals: list[CurrencyTotal], means: dict[str | None, float]
) -> list[float]:
    """Return the ratio of the main currency's total to its mean, or nothing without amounts."""
    if not totals:
        return []
    currency, total = totals[0]
    mean = means.get(currency, 0.0)
    return [total / mean if mean else math.inf]


def _format_means(totals: list[CurrencyTotal], means: dict[str | None, float]) -> str:
    """Return the usual total in the window's main currency, which the sentence names first."""
    if not totals:
        return ""
    currency = totals[0][0]
    if currency not in means:
        return f", none in {currency}" if currency else ""
    money = format_mean_money(means[currency], currency)
    return f" and {money}" if len(means) == 1 else f" and {money} besides other currencies"


def _is_near_threshold(postings: np.ndarray) -> np.ndarray:
    return postings["is_near_threshold"]


def _is_round(postings: np.ndarray) -> np.ndarray:
    return (postings["amount"] > 0) & (np.nan_to_num(postings["amount"]) % _ROUND_UNIT == 0)


def _is_cross_border(postings: np.ndarray) -> np.ndarray:
    return postings["foreign_country"] != NO_CODE


def _has_counterparty(postings: np.ndarray) -> np.ndarray:
    return postings["counterparty"] != NO_CODE
