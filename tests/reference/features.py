"""Reference implementation of every feature: each row is compared with all the others."""

import math
import statistics
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np

from amlscore.core.time_units import DAY
from amlscore.features.catalog.definitions import (
    ACCOUNT,
    CUSTOMER,
    AccountAttribute,
    Accumulator,
    AggregateKey,
    DayTotal,
    Direction,
    GraphFeature,
    KeyedRollingAggregate,
    PostingAggregate,
    PriorCaseCount,
    RollingMax,
    Statistic,
    TransactionField,
)
from tests.reference.graph import ReferenceGraph

NAN = math.nan


@dataclass(eq=False)
class ReferencePayment:
    row: int
    timestamp: datetime
    time: int  # microseconds
    parties: tuple
    amount: float
    normalized_amount: float
    type: str | None
    currency: str | None
    fields: dict

    @property
    def exact_amount(self):
        return abs(Decimal(str(self.amount)))

    @property
    def fixed_point_amount(self):
        return math.floor(self.normalized_amount * 1024 + 0.5)

    @property
    def log_amount(self):
        """log2, interpolated linearly between powers of two, in 256 steps for each doubling."""
        mantissa, exponent = math.frexp(max(self.normalized_amount, 1 / 1024))
        return (exponent + 9) * 256 + int((2 * mantissa - 1) * 256)


class ReferenceFeatures:
    def __init__(self, table, spec, account_frame, known_at_by_row):
        self.spec = spec
        self.lengths = spec.window_lengths
        self.known_at_by_row = known_at_by_row
        self.accounts = {record["account"]: record for record in account_frame.to_dicts()}
        self.payments = [self._build_payment(*item) for item in enumerate(table.to_dicts())]
        self.graph = ReferenceGraph(self.payments, self.lengths)

    def _build_payment(self, row, fields):
        scale = self.spec.typical_amounts.get(fields["currency"], self.spec.typical_amount)
        return ReferencePayment(
            row=row,
            timestamp=fields["timestamp"],
            time=(fields["timestamp"] - datetime(1970, 1, 1)) // timedelta(microseconds=1),
            parties=(fields["sender"], fields["receiver"]),
            amount=fields["amount"],
            normalized_amount=float(np.float32(abs(fields["amount"]) / scale)),
            type=fields["type"],
            currency=fields["currency"],
            fields=fields,
        )

    def compute_value(self, row, definition):
        payment = self.payments[row]
        match definition:
            case PostingAggregate():
                return self._compute_aggregate(payment, definition)
            case GraphFeature(column):
                return self.graph.compute_value(payment, column)
            case TransactionField(name):
                return self._compute_field(payment, name)
            case DayTotal(side, is_crossing_flag):
                return self._compute_day_total(payment, side, is_crossing_flag)
            case PriorCaseCount(side):
                return self._count_cases(payment, payment.parties[side])
            case AccountAttribute(side, index):
                column = self.spec.attributes[index]
                value = self._get_account_field(payment.parties[side], f"attribute:{column.name}")
                return encode_value(value, column.categories)

    def _get_account_field(self, account, column):
        return self.accounts.get(account, {}).get(column)

    def _get_customer(self, account):
        return self._get_account_field(account, "customer") or account

    def _get_posting(self, payment, entity_type, direction):
        """Return the entity and the counterparty of the payment's posting in `direction`."""
        parties = payment.parties
        if entity_type == CUSTOMER:
            parties = [self._get_customer(account) for account in parties]
        if entity_type in (ACCOUNT, CUSTOMER):
            return parties[direction], parties[1 - direction]
        if direction == Direction.OUT:
            return payment.fields[entity_type], parties[0] or parties[1]
        return None, None

    def _list_window_payments(self, payment, definition, direction, window):
        entity, _ = self._get_posting(payment, definition.entity_type, definition.side)
        return [
            other
            for other in self.payments
            if payment.time - window.lookback < other.time <= payment.time + window.lookahead
            and self._get_posting(other, definition.entity_type, direction)[0] == entity
        ]

    def _compute_aggregate(self, payment, definition):
        if self._get_posting(payment, definition.entity_type, definition.side)[0] is None:
            return NAN
        direction = definition.direction
        payments = self._list_window_payments(payment, definition, direction, definition.window)
        if isinstance(definition, RollingMax):
            return max((other.normalized_amount for other in payments), default=NAN)
        if isinstance(definition, KeyedRollingAggregate):
            value = self._get_key_value(payment, definition.side, definition.key)
            if value is None:
                return NAN
            payments = [
                other
                for other in payments
                if self._get_key_value(other, direction, definition.key) == value
            ]
        return self._compute_statistic(payment, definition, payments)

    def _compute_statistic(self, payment, definition, payments):
        direction = definition.direction
        total = self._compute_total(payments, definition)
        others = [other for other in payments if (other, direction) != (payment, definition.side)]
        log_amounts = [other.log_amount for other in others]
        match definition.statistic:
            case Statistic.TOTAL:
                return total
            case Statistic.DAYS_SINCE:
                times = [
                    other.time
                    for other in payments
                    if other.time < payment.time and self._is_counted(other, definition)
                ]
                return (payment.time - max(times)) / DAY if times else NAN
            case Statistic.RATIO_TO_MEAN:
                other_sum = sum(other.fixed_point_amount for other in others)
                return divide_or_nan(payment.fixed_point_amount * len(others), other_sum)
            case Statistic.OUT_IN_RATIO:
                window = definition.window
                incoming = self._list_window_payments(payment, definition, Direction.IN, window)
                return divide_or_nan(total, self._compute_total(incoming, definition))
            case Statistic.PER_COUNTERPARTY:
                return divide_or_nan(sum(None not in other.parties for other in payments), total)
            case Statistic.WINDOW_FRACTION:
                window = definition.reference_window
                reference = self._list_window_payments(payment, definition, direction, window)
                return divide_or_nan(total, self._compute_total(reference, definition))
            case Statistic.LOG_STD if len(log_amounts) > 1:
                return statistics.pstdev(log_amounts) / 256
            case Statistic.Z_SCORE if len(log_amounts) > 1:
                deviation = payment.log_amount - statistics.mean(log_amounts)
                return deviation / max(statistics.pstdev(log_amounts), 32)
        return NAN

    def _compute_total(self, payments, definition):
        if definition.accumulator == Accumulator.SUM:
            return sum(payment.fixed_point_amount for payment in payments) / 1024
        if definition.accumulator == Accumulator.DISTINCT:
            counterparties = {
                self._get_posting(payment, definition.entity_type, definition.direction)[1]
                for payment in payments
            }
            return len(counterparties - {None})
        return sum(self._is_counted(payment, definition) for payment in payments)

    def _is_counted(self, payment, definition):
        match definition.accumulator:
            case Accumulator.EXTERNAL:
                return None in payment.parties
            case Accumulator.REPEAT_COUNTERPARTY:
                return None not in payment.parties and not self.graph.is_new(payment)
            case Accumulator.NEW_COUNTERPARTY:
                return self.graph.is_new(payment)
            case Accumulator.PASS_THROUGH:
                return self.graph.is_pass_through(payment)
            case Accumulator.CROSS_BORDER:
                return self._compute_field(payment, "cross_border") == 1
            case Accumulator.NEAR_THRESHOLD:
                threshold = self._find_threshold(payment)
                if threshold is None or is_reportable(payment.exact_amount, threshold):
                    return False
                min_amount = Decimal(str(threshold.amount)) * (1 - Decimal(str(threshold.margin)))
                return payment.exact_amount >= min_amount
            case Accumulator.TYPE_COUNT:
                return payment.type == self.spec.types[definition.type_code]
        return True

    def _get_key_value(self, payment, direction, key):
        """A missing type or currency is a value like any other, so these are converted to text."""
        counterparty = payment.parties[1 - direction]
        return {
            AggregateKey.COUNTERPARTY: counterparty,
            AggregateKey.TYPE: str(encode_value(payment.type, self.spec.types)),
            AggregateKey.CURRENCY: str(encode_value(payment.currency, self.spec.currencies)),
            AggregateKey.COUNTRY: self._get_account_field(counterparty, "country"),
        }[key]

    def _compute_field(self, payment, name):
        countries = [self._get_account_field(account, "country") for account in payment.parties]
        customers = [self._get_customer(account) for account in payment.parties]
        cents = round(payment.exact_amount * 100)
        threshold = self._find_threshold(payment)
        return {
            "size": math.copysign(payment.normalized_amount, payment.amount),
            "roundness": sum(cents % 10**power == 0 for power in range(1, 7)),
            "type_code": encode_value(payment.type, self.spec.types),
            "currency_code": encode_value(payment.currency, self.spec.currencies),
            "weekday": payment.timestamp.weekday(),
            "hour": payment.timestamp.hour,
            "threshold_share": abs(payment.amount) / threshold.amount if threshold else NAN,
            "same_customer": NAN if None in customers else customers[0] == customers[1],
            "cross_border": NAN if None in countries else countries[0] != countries[1],
            "sender_country": encode_value(countries[0], self.spec.countries),
            "receiver_country": encode_value(countries[1], self.spec.countries),
        }[name]

    def _find_threshold(self, payment):
        for threshold in self.spec.reporting_thresholds:
            currencies = {threshold.currency, payment.currency} - {None}
            if len(currencies) < 2 and (not threshold.types or payment.type in threshold.types):
                return threshold
        return None

    def _compute_day_total(self, payment, side, is_crossing_flag):
        threshold = self._find_threshold(payment)
        if threshold is None or payment.parties[side] is None:
            return NAN
        amounts = [
            other.exact_amount
            for other in self.payments
            if other.parties[side] == payment.parties[side]
            and other.timestamp.date() == payment.timestamp.date()
            and other.time <= payment.time + self.lengths.follow_up
            and self._find_threshold(other) is threshold
        ]
        if not is_crossing_flag:
            return float(sum(amounts)) / threshold.amount
        if is_reportable(payment.exact_amount, threshold):
            return False
        unreported_sum = sum(amount for amount in amounts if not is_reportable(amount, threshold))
        return is_reportable(unreported_sum, threshold)

    def _count_cases(self, payment, account):
        if account is None:
            return NAN
        return sum(
            account in self.payments[row].parties
            and max(known_at, self.payments[row].timestamp) < payment.timestamp
            and self.payments[row].time > payment.time - self.lengths.lookback
            for row, known_at in self.known_at_by_row.items()
        )


def is_reportable(amount, threshold):
    limit = Decimal(str(threshold.amount))
    return amount >= limit if threshold.inclusive else amount > limit


def divide_or_nan(numerator, denominator):
    return numerator / denominator if denominator else NAN


def encode_value(value, categories):
    if value is None:
        return NAN
    if categories is None:
        return value
    return categories.index(value) if value in categories else len(categories)
