"""Common names of the canonical fields. They are used for drafts and hints, never for loading."""

import re
from collections.abc import Iterable, Sequence

from amlscore.ingest.schema.header import normalize_column_name
from amlscore.ingest.settings import ValueSettings

# A workbook stores a time of day as a timestamp on its day zero.
TIME_OF_DAY_PATTERN = r"^\d{1,2}:\d\d|^1899-12-3\d"
DATE_PATTERN = r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})"

ACCOUNT_HINT_PATTERN = r"(?i)acc(oun)?t|iban|konto|payee|payer|party|partner|账号"
AMOUNT_HINT_PATTERN = r"(?i)am(oun)?t|betrag|debit|credit|金额"

_TRANSACTION = "(transaction|trans|tran|txn|trx|tx|payment|transfer|entry)"
_PARTY = "(node|party)?(account|acct|acc|iban)?(id|no|num|number)?"
_SENDER = "(sender|from|source|src|orig|origin|originator|payer|debtor|debit|remitter|ordering)"
_RECEIVER = (
    "(receiver|to|target|dst|dest|destination|bene|beneficiary|payee|creditor|credit|recipient)"
)
_COUNTERPARTY = "(counterparty|counter|contra|partner|other)"
_EVENT = "(booking|booked|posting|posted|created|event|execution)"
_AMOUNT = "(amount|amt|betrag)"
_CURRENCY_SUFFIX = r"\.?(\(.{1,3}\)|[a-z]{3})?"
_BANK = "(bank|bic)(id|code)?"

# For each field, patterns over normalized column names, in order of priority.
_ALIAS_PATTERNS = {
    "transaction_id": [
        f"{_TRANSACTION}(id|no|number|ref|reference)|交易流水号",
        "id|uuid|uetr|ref|reference|referenz",
    ],
    "timestamp": [
        f"({_TRANSACTION}|{_EVENT})?(timestamp|datetime|ts)|{_EVENT}at",
        f"({_TRANSACTION}|{_EVENT})?(date|dt)|datum|buchungs(datum|tag)|fecha|交易日期",
        f"({_TRANSACTION}|{_EVENT})?time|uhrzeit|交易时间|step|valuedate|day|hour",
    ],
    "sender": [
        f"(?!debit$){_SENDER}{_PARTY}|auftraggeber|付款账号",
        f"(name|account|acct){_SENDER}",
    ],
    "receiver": [
        f"(?!credit$|target$){_RECEIVER}{_PARTY}|empfänger|收款账号",
        f"(name|account|acct){_RECEIVER}",
    ],
    "sender_bank": [f"{_SENDER}{_BANK}"],
    "receiver_bank": [f"{_RECEIVER}{_BANK}"],
    "counterparty_bank": [f"{_COUNTERPARTY}{_BANK}|bank"],
    "amount": [
        f"{_TRANSACTION}?(amount|amt)|betrag|montant|importe|(交易)?金额",
        "amountpaid|(base|signed)(amount|amt)|value|(amount|amt|betrag)([a-z]{3}|\\(.{1,3}\\))",
    ],
    "debit_amount": [
        f"{_AMOUNT}?(debits?|dr|withdrawals?|withdrawn|(paid|money)?out(flow)?|soll|débit|cargo|af)"
        f"{_AMOUNT}?{_CURRENCY_SUFFIX}|(借方|支出)(金额|发生额)?"
    ],
    "credit_amount": [
        f"{_AMOUNT}?(credits?|cr|deposits?|(paid|money)?in(flow)?|haben|crédit|abono|bij)"
        f"{_AMOUNT}?{_CURRENCY_SUFFIX}|(贷方|收入)(金额|发生额)?"
    ],
    "time_of_day": [
        f"({_TRANSACTION}|{_EVENT})?(time|tm|timeofday|hhmm(ss)?)|uhrzeit|zeit|heure|hora|(交易)?时间"
    ],
    "currency": [f"{_TRANSACTION}?(currency|ccy|curr)(code)?|währung|devise|币种"],
    "type": [f"{_TRANSACTION}?(type|format)|交易类型", "operation|channel"],
    "label": [
        "label|(is)?(money)?(laundering|sar|suspicious)(flag)?",
        "(is)?fraud(flag)?|class|y|target|outcome",
    ],
    "known_at": ["knownat"],
    "case_id": ["(case|alert|sar)(id|no|number)"],
    "typology": ["typology|(laundering|alert|pattern)type"],
    "account": ["(account|acct)(id|no|number)", "account|acct|iban|konto|账号"],
    "counterparty": [f"{_COUNTERPARTY}{_PARTY}|gegenkonto|对方账号", "account"],
    "direction": [
        "direction|debit/?credit|credit/?debit|dr/?cr|cr/?dr|d/?c|cdtdbtind|soll/?haben|借贷标志"
    ],
}
# In addition to the defaults of data.values.
_VALUE_ALIASES = {
    "positive": "sar suspicious laundering fraud illicit confirmed ja oui 是",
    "negative": "normal clean legit legitimate licit cleared nein non 否",
    "open": "",
    "debit": "dbt s soll af vydaj vyber 借",
    "credit": "cdt h haben bij prijem 贷",
}
# The unit of a numeric time column, by its name and a column that identifies the data set.
_TIME_UNITS = {("day",): "d", ("hour",): "h", ("step", "nameorig"): "h", ("time", "v28"): "s"}


def match_column_aliases(field: str, column_names: Iterable[str]) -> list[str]:
    """Return the `column_names` that are aliases of `field`, the best match first."""
    normalized_names = {name: normalize_column_name(name) for name in column_names}
    return [
        name
        for pattern in map(re.compile, _ALIAS_PATTERNS.get(field, ()))
        for name, normalized_name in normalized_names.items()
        if pattern.fullmatch(normalized_name)
    ]


def classify_values(values: Sequence[str], keys: Sequence[str]) -> dict[str, list[str]] | None:
    """Group `values` under the `keys` of data.values. Return None if a value is not known."""
    key_by_value = {
        value: key
        for key in keys
        for value in (*getattr(ValueSettings(), key), *_VALUE_ALIASES[key].split())
    }
    groups: dict[str, list[str]] = {}
    for value in values:
        if value.casefold() not in key_by_value:
            return None
        groups.setdefault(key_by_value[value.casefold()], []).append(value)
    return groups or None


def infer_time_unit(time_column: str, column_names: Iterable[str]) -> str | None:
    """Return the unit of the numeric `time_column`, if its name and `column_names` imply one."""
    normalized_names = set(map(normalize_column_name, column_names))
    for names, unit in _TIME_UNITS.items():
        if names[0] == normalize_column_name(time_column) and names[-1] in normalized_names:
            return unit
    return None
