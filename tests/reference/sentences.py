"""Parse a reason, and recompute each of its claims from the transactions in plain Python."""

import re
import statistics
from collections import defaultdict
from datetime import datetime, timedelta
from typing import NamedTuple

from pytest import approx

_DATE = r"\d+ \w{3} \d{4}"
_MONEY = r"(?:[A-Z]{3} )?\d(?:[\d,]*\d)?(?:\.\d+)?"
_PARTY = r"an unnamed party|(?:customer |account )?\S+"
_PAYMENT = rf"(sent|received) ({_MONEY}) (?:to|from) ({_PARTY})"


class Posting(NamedTuple):
    transaction: dict
    verb: str
    counterparty: str | None
    foreign_country: str | None

    @property
    def day(self):
        return self.transaction["timestamp"].date()


class SentenceChecker:
    """`transactions` are dicts in time order, with the parties' keys and countries."""

    def __init__(self, transactions, party, base_currency=None):
        self.base_currency = base_currency
        self.party = party
        self.transactions = transactions
        self.first_day = transactions[0]["timestamp"].date()
        self.postings = []
        for item in transactions:
            for verb, own, other in (
                ("received", "receiver", "sender"),
                ("sent", "sender", "receiver"),
            ):
                if item[f"{own}_party"] == party != item[f"{other}_party"]:
                    countries = (item[f"{own}_country"], item[f"{other}_country"])
                    is_foreign = None not in countries and countries[0] != countries[1]
                    country = countries[1] if is_foreign else None
                    self.postings.append(Posting(item, verb, item[f"{other}_party"], country))

    def check_sentence(self, sentence):
        """Assert that `sentence` is true. Return its kind and the ids that it counts."""
        party_id = re.escape(self.party.partition(":")[2])
        statement = re.fullmatch(rf"(?:Customer |Account |Transaction )?{party_id} (.*)", sentence)
        assert statement, f"{sentence!r} does not name {self.party}"
        patterns = {
            self._check_flow: (
                rf"{_PAYMENT} on ({_DATE}) and, (.+?), {_PAYMENT}(?:, ([\d.]+)% of the (\w+))?"
            ),
            self._check_payment: rf"{_PAYMENT} on ({_DATE})(?:, which is (high|low))?(?:; (.*))?",
            self._check_window: (
                rf"(sent|received) (the equivalent of )?(.+?) (in|to|from) (\d+) "
                rf"pay(?:ment|ee|er)s?(.*) in the (\d+) days to ({_DATE})(, which is low)?; (.*)"
            ),
            self._check_own_transfer: rf"moved ({_MONEY}) between its own accounts on ({_DATE}).*",
        }
        for check, pattern in patterns.items():
            if match := re.fullmatch(pattern, statement[1]):
                return check.__name__, check(*match.groups())
        raise AssertionError(f"Unknown sentence: {sentence}")

    def _select_postings(self, verb, end, days):
        """Return the postings of the `days` days before the day `end`."""
        start = end - timedelta(days=days)
        return [p for p in self.postings if p.verb == verb and start <= p.day < end]

    def _find_postings(self, verb, money, name):
        currency, amount = _parse_money(money)
        return [
            posting
            for posting in self.postings
            if posting.verb == verb
            and posting.transaction["currency"] == currency
            and abs(posting.transaction["amount"]) == approx(amount, abs=0.0051)
            and _is_named(posting.counterparty, name)
        ]

    def _check_own_transfer(self, money, day):
        assert any(
            item["sender_party"] == item["receiver_party"] == self.party
            and item["timestamp"].date() == _parse_date(day)
            and (item["currency"], approx(abs(item["amount"]))) == _parse_money(money)
            for item in self.transactions
        )
        return set()

    def _check_flow(self, *groups):
        day, later = groups[3:5]
        percentage, measure = groups[8:]
        for receipt in self._find_postings(*groups[:3]):
            for payment in self._find_postings(*groups[5:8]):
                first, second = receipt.transaction, payment.transaction
                delay = second["timestamp"] - first["timestamp"]
                if receipt.day != _parse_date(day) or not _is_delay(delay, later):
                    continue
                if percentage:
                    assert measure == "value" or first["currency"] == second["currency"]
                    column = "amount" if measure == "amount" else "base_amount"
                    assert (percentage == "100") == (
                        abs(second[column] / first[column]) == approx(1, abs=1e-9)
                    )
                    assert abs(second[column] / first[column]) == approx(
                        float(percentage) / 100, abs=0.0051
                    )
                return set()
        raise AssertionError(f"No such pair of payments: {groups}")

    def _check_payment(self, verb, money, name, day, level, baseline):
        day = _parse_date(day)
        payment = next(
            posting for posting in self._find_postings(verb, money, name) if posting.day == day
        )
        currency, amount = _parse_money(money)
        if baseline is None or baseline.startswith("there is no earlier history"):
            assert baseline is None or (day - self.first_day).days <= 1
            return set()
        earlier = self._select_postings(
            verb, day, int(re.search(r"the (\d+) days? before", baseline)[1])
        )
        if "that party" in baseline:
            earlier = [p for p in earlier if p.counterparty == payment.counterparty]
        elif currency and f" in {currency} in " in baseline:
            earlier = [p for p in earlier if p.transaction["currency"] == currency]
        if baseline.startswith(f"it {verb} nothing"):
            assert not earlier
            return set()
        pattern = (
            rf"the (?:only payment|median of the (\d+) payments) that it {verb} .* is ({_MONEY})"
        )
        count, median = re.fullmatch(pattern, baseline).groups()
        expected = statistics.median(abs(posting.transaction["amount"]) for posting in earlier)
        assert int(count or 1) == len(earlier)
        assert _parse_money(median) == (currency, approx(expected, abs=0.0051))
        assert (level == "low") == (3 * amount < expected)
        assert level != "high" or amount > 3 * expected
        return set()

    def _check_window(self, verb, converted, money, word, count, qualifier, days, end, low, usual):
        days = int(days)
        end = _parse_date(end) + timedelta(days=1)
        start = end - timedelta(days=days)
        by_party = word != "in"
        predicate = (lambda p: p.counterparty) if by_party else _parse_qualifier(qualifier)
        window = list(filter(predicate, self._select_postings(verb, end, days)))
        period_count = max(min((start - self.first_day).days, 60) // days, 0)
        periods = [
            list(
                filter(
                    predicate,
                    self._select_postings(verb, start - timedelta(days=days * index), days),
                )
            )
            for index in range(period_count)
        ]
        baseline = [posting for period in periods for posting in period]

        def count_items(postings):
            return len({p.counterparty for p in postings}) if by_party else len(postings)

        assert count_items(window) == int(count)
        totals = self._sum_amounts(window, converted)
        check_totals(money, totals)
        if new := re.search(r"\((\d+) new\)", qualifier):
            known = {posting.counterparty for posting in baseline}
            assert len({posting.counterparty for posting in window} - known) == int(new[1])
        if countries := re.search(r"abroad \((.*)\)", qualifier):
            check_names(countries[1], {posting.foreign_country for posting in window})
        if usual.startswith("there is no earlier history"):
            assert not periods
        elif usual.startswith("none in"):
            assert not baseline and usual == f"none in the {days * period_count} days before"
        elif sparse := re.fullmatch(
            r"against (\d+) pay\w+, for (.*), in the (\d+) days before", usual
        ):
            assert (int(sparse[1]), int(sparse[3])) == (count_items(baseline), days * period_count)
            check_totals(sparse[2], self._sum_amounts(baseline, converted))
        else:
            pattern = (
                rf"usually ([\d.,]+) \w+"
                rf"(?: and ({_MONEY})( besides other currencies)?|, none in (\w+))"
            )
            mean_count, mean_money, has_others, absent = re.fullmatch(pattern, usual).groups()
            expected_count = sum(map(count_items, periods)) / period_count
            tolerance = 0.51 if expected_count >= 10 else 0.051
            assert _parse_number(mean_count) == approx(expected_count, abs=tolerance)
            sums = self._sum_amounts(baseline, converted)
            assert absent is None or absent not in sums
            if mean_money:
                currency, mean = _parse_money(mean_money)
                assert mean == approx(sums[currency] / period_count, abs=0.51)
                assert bool(has_others) == (len(sums) > 1)
                is_low = (
                    max(
                        int(count) / expected_count,
                        totals[currency] * period_count / sums[currency],
                    )
                    <= 0.5
                )
                assert bool(low) == is_low
        return {posting.transaction["transaction_id"] for posting in window}

    def _sum_amounts(self, postings, converted):
        totals = defaultdict(float)
        for posting in postings:
            item = posting.transaction
            currency = self.base_currency if converted else item["currency"]
            totals[currency] += abs(item["base_amount" if converted else "amount"])
        return dict(totals)


def check_totals(text, totals):
    """Assert that `text`, such as `USD 5.00 and amounts in 2 other currencies`, states `totals`."""
    text, _, others = text.partition(" and amounts in ")
    stated = dict(map(_parse_money, re.findall(_MONEY, text)))
    assert stated == approx({currency: totals[currency] for currency in stated}, abs=0.0051)
    assert len(stated) + (int(others.split()[0]) if others else 0) == len(totals)


def check_names(text, names):
    """Assert that `text`, such as `a, b and 2 more`, lists `names`."""
    stated = re.split(", | and ", text)
    more = re.fullmatch(r"([\d,]+) more", stated[-1])
    listed = set(stated[:-1] if more else stated)
    assert listed <= names
    assert len(listed) + (_parse_number(more[1]) if more else 0) == len(names)


def _parse_qualifier(qualifier):
    if not qualifier:
        return lambda posting: True
    if qualifier.startswith(" of type "):
        return lambda posting: posting.transaction["type"] == qualifier.removeprefix(" of type ")
    if qualifier == " just under the reporting threshold":
        return lambda posting: posting.transaction["is_near_threshold"]
    if qualifier == " in multiples of 100":
        return lambda posting: (
            posting.transaction["amount"] and posting.transaction["amount"] % 100 == 0
        )
    if "abroad (" in qualifier:
        return lambda posting: posting.foreign_country
    name = re.fullmatch(rf" (?:to|from) ({_PARTY})", qualifier)[1]
    return lambda posting: _is_named(posting.counterparty, name)


def _is_named(party, name):
    if party is None:
        return name == "an unnamed party"
    return party.partition(":")[2] == name.split()[-1]


def _is_delay(delay, text):
    if text == "on the same day":
        return delay == timedelta(0)
    count, unit, _ = text.split()
    return delay // timedelta(**{unit.removesuffix("s") + "s": 1}) == int(count)


def _parse_date(text):
    return datetime.strptime(text, "%d %b %Y").date()


def _parse_number(text):
    return float(text.replace(",", ""))


def _parse_money(text):
    currency, _, number = text.rpartition(" ")
    return currency or None, _parse_number(number)
