# Example scenarios, which need no labels and no model:
#
#   amlscore score -c configs/scenarios.yaml --rules-only
#
# The thresholds are starting points in US dollars, not legal advice. `amlscore backtest` shows how
# the alert volume changes with each parameter. docs/scenarios.md describes every key.
data:
  transactions: ../sample_data/transactions.parquet
  columns:
    label: is_laundering                # Optional: lets backtest report precision.
  accounts:
    path: ../sample_data/accounts.csv
    attributes: [segment, monthly_income]
  rates: {path: ../sample_data/rates.csv, base_currency: USD}
  lists:
    high_risk_countries: ../sample_data/high_risk_countries.csv

alerts:
  scenarios:
    # Large cash on one day, over all of a customer's accounts. In and out are separate totals.
    # For a legal reporting duty, which has one limit for everybody, see us.yaml and china.yaml.
    daily_cash:
      where: type = 'cash'
      window: calendar_day
      group_by: direction
      having: SUM(base_amount) > :limit
      parameters:
        limit: {by: subject_segment, values: {business: 50000}, default: 10000}
      priority: 0.4
      reason: had {SUM(base_amount)} of cash {direction}

    # Repeated cash amounts just under the reporting threshold.
    structuring:
      where: type = 'cash' AND base_amount BETWEEN :min_amount AND 10000
      window: 7d
      group_by: direction
      having: COUNT(*) >= :min_count
      parameters: {min_amount: 8000, min_count: 3}
      priority: 0.8
      reason: >-
        had {COUNT(*)} cash transactions {direction}, each between {MIN(base_amount)} and
        {MAX(base_amount)}, for a total of {SUM(base_amount)}

    # Cash deposits that are large only when several days are added up.
    cash_in_3_days:
      where: type = 'cash' AND direction = 'in' AND base_amount <= 10000
      window: 3d
      having: SUM(base_amount) > :limit AND COUNT(*) >= 2
      parameters:
        limit: {by: subject_segment, values: {business: 50000}, default: 20000}
      priority: 0.5
      reason: deposited {SUM(base_amount)} of cash in {COUNT(*)} transactions

    # Money that leaves soon after it arrives, in nearly the same amount.
    rapid_movement:
      where: NOT own_transfer AND base_amount >= 1000
      window: 2d
      having: >-
        SUM(base_amount) FILTER (WHERE direction = 'in') >= :min_received
        AND SUM(base_amount) FILTER (WHERE direction = 'out')
          / SUM(base_amount) FILTER (WHERE direction = 'in') BETWEEN 1 - :tolerance AND 1
        AND MAX(timestamp) FILTER (WHERE direction = 'out')
          >= MIN(timestamp) FILTER (WHERE direction = 'in')
      parameters: {min_received: 25000, tolerance: 0.05}
      priority: 0.6
      reason: >-
        received {SUM(base_amount) FILTER (WHERE direction = 'in')} and sent
        {SUM(base_amount) FILTER (WHERE direction = 'out')} in payments of 1,000 or more

    # Cash that is deposited and then wired out.
    cash_then_wire:
      where: (type = 'cash' AND direction = 'in') OR (type = 'wire' AND direction = 'out')
      window: 7d
      having: >-
        SUM(base_amount) FILTER (WHERE direction = 'in') >= :min_cash
        AND SUM(base_amount) FILTER (WHERE direction = 'out')
          >= :min_fraction * SUM(base_amount) FILTER (WHERE direction = 'in')
        AND MAX(timestamp) FILTER (WHERE direction = 'out')
          >= MIN(timestamp) FILTER (WHERE direction = 'in')
      parameters: {min_cash: 15000, min_fraction: 0.8}
      priority: 0.7
      reason: >-
        deposited {SUM(base_amount) FILTER (WHERE direction = 'in')} of cash and wired
        {SUM(base_amount) FILTER (WHERE direction = 'out')}

    # Sizeable payments from many payers.
    fan_in:
      where: >-
        direction = 'in' AND counterparty IS NOT NULL AND NOT own_transfer
        AND base_amount >= :min_amount
      window: 7d
      having: COUNT(DISTINCT counterparty) >= :min_payers
      parameters:
        min_amount: 2000
        min_payers: {by: subject_segment, values: {business: 20}, default: 5}
      priority: 0.6
      reason: received {SUM(base_amount)} from {COUNT(DISTINCT counterparty)} payers

    # Sizeable payments to many payees.
    fan_out:
      where: >-
        direction = 'out' AND counterparty IS NOT NULL AND NOT own_transfer
        AND base_amount >= :min_amount
      window: 7d
      having: COUNT(DISTINCT counterparty) >= :min_payees
      parameters:
        min_amount: 2000
        min_payees: {by: subject_segment, values: {business: 40}, default: 5}
      priority: 0.6
      reason: sent {SUM(base_amount)} to {COUNT(DISTINCT counterparty)} payees

    # Large movements in the first week after a long gap. It makes each run read the whole history.
    dormant_then_active:
      window: 7d
      having: MAX(days_since_previous) >= :min_days AND SUM(base_amount) >= :min_total
      parameters: {min_days: 90, min_total: 10000}
      priority: 0.6
      reason: moved {SUM(base_amount)} after {FLOOR(MAX(days_since_previous))} days without activity

    # Transfers with the countries of a list. The sample list is arbitrary: use your own.
    high_risk_countries:
      where: type IN ('wire', 'transfer') AND counterparty_country IN high_risk_countries
      window: 30d
      having: SUM(base_amount) > :limit
      parameters: {limit: 50000}
      priority: 0.6
      reason: moved {SUM(base_amount)} to or from listed countries

    # Several large transfers in round amounts, in the transaction's own currency.
    round_amounts:
      where: type <> 'cash' AND base_amount >= :min_amount AND amount % 1000 = 0
      window: 14d
      having: COUNT(*) >= :min_count
      parameters: {min_amount: 5000, min_count: 4}
      priority: 0.4
      reason: had {COUNT(*)} transfers in whole thousands, for a total of {SUM(base_amount)}

    # A week's receipts far above the weekly average of the previous 13 weeks.
    above_own_history:
      where: direction = 'in' AND NOT own_transfer
      window: 7d
      baseline: 91d
      having: >-
        SUM(base_amount) >= :min_total AND BASELINE(COUNT(*)) >= 3
        AND SUM(base_amount) > :multiple * BASELINE(SUM(base_amount)) / 13
      parameters: {min_total: 25000, multiple: 20}
      priority: 0.5
      reason: >-
        received {SUM(base_amount)} within a week, against {BASELINE(SUM(base_amount))} in the
        13 weeks before

    # A month's receipts far above the stated income, which is in the base currency.
    above_stated_income:
      where: direction = 'in' AND NOT own_transfer
      window: 30d
      having: SUM(base_amount) >= :min_total AND SUM(base_amount) > :multiple * subject_monthly_income
      parameters: {min_total: 25000, multiple: 10}
      priority: 0.5
      reason: received {SUM(base_amount)}, against a stated monthly income of {subject_monthly_income}

model:
  path: scenarios.amlscore
output:
  dir: alerts/scenarios
