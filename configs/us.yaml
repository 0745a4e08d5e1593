# The US currency transaction report. An example to adapt, not legal advice.
#
# 31 CFR 1010.311: a report is due for a transaction in currency of more than $10,000.
# 31 CFR 1010.313(b): one person's currency transactions count as one if they total more than
#   $10,000 of cash in, or of cash out, in one business day. A deposit at night, over a weekend or
#   on a holiday counts on the next business day.
# 31 CFR 1010.100(m): currency includes the coin and paper money of other countries.
# 31 CFR 1010.314: structuring transactions to evade the report is prohibited.
#
# Not covered: holidays and the evening cut-off (supply booking dates as timestamps), transactions
# on behalf of another person, and exempt customers (see alerts.suppressions).
data:
  transactions: ../sample_data/transactions.parquet
  columns:
    label: is_laundering
  accounts: ../sample_data/accounts.csv   # So that a customer's accounts are added up.
  rates: {path: ../sample_data/rates.csv, base_currency: USD}

features:
  # Lets the model see amounts just under the threshold, and same-day totals that cross it.
  reporting_thresholds:
    - {amount: 10000, currency: USD, types: [cash], inclusive: false}

alerts:
  rules:
    # Single dollar transactions, also of a person without an account, whom no scenario covers.
    large_cash: type = 'cash' AND currency = 'USD' AND amount > 10000
  scenarios:
    # All currencies, at the day's rate. Exactly $10,000 is not reported.
    cash_in_a_business_day:
      where: type = 'cash'
      window: business_day
      group_by: direction
      having: SUM(base_amount) > 10000
      reason: had {SUM(base_amount)} of cash {direction} in one business day
    # The regulation sets no numbers for structuring. These are a starting point.
    structuring:
      where: type = 'cash' AND base_amount BETWEEN :min_amount AND 10000
      window: 7d
      group_by: direction
      having: COUNT(*) >= :min_count
      parameters: {min_amount: 8000, min_count: 3}
      priority: 0.8
      reason: >-
        had {COUNT(*)} cash transactions {direction}, each between {MIN(base_amount)} and
        {MAX(base_amount)}

model:
  path: us.amlscore
output:
  dir: alerts/us
