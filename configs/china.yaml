# The Chinese large-value transaction report. An example to adapt, not legal advice.
#
# People's Bank of China Order [2016] No. 3, 金融机构大额交易和可疑交易报告管理办法, Article 5.
# A report is due if one transaction, or a day's total, reaches:
#
#   item                                              RMB         foreign currency, in USD
#   (1) cash                                          50,000      10,000
#   (2) transfers of a customer that is no person     2,000,000   200,000
#   (3) domestic transfers of a natural person        500,000     100,000
#   (4) cross-border transfers of a natural person    200,000     10,000
#
# Totals are for each customer, with receipts and payments apart, and the threshold itself counts.
# This example totals RMB and foreign currency separately. It takes a transfer for domestic if the
# counterparty's country is unknown, and leaves out the exemptions of Article 7. Check the text
# that is in force.
data:
  transactions: ../sample_data/transactions.parquet
  columns:
    label: is_laundering
  accounts:
    path: ../sample_data/accounts.csv
    attributes: [segment]               # personal or business
  rates: {path: ../sample_data/rates.csv, base_currency: USD}

features:
  # Lets the model see amounts just under a threshold, and same-day totals that reach it.
  reporting_thresholds:
    - {amount: 50000, currency: CNY, types: [cash], inclusive: true}
    - {amount: 10000, currency: USD, types: [cash], inclusive: true}

alerts:
  rules:
    # Single RMB and dollar transactions, also of a person without an account, whom no scenario covers.
    large_cash: type = 'cash' AND currency = 'CNY' AND amount >= 50000
    large_foreign_cash: type = 'cash' AND currency = 'USD' AND amount >= 10000
  scenarios:
    daily_cash:                         # Item 1
      where: type = 'cash' AND currency = 'CNY'
      window: calendar_day
      group_by: direction
      having: SUM(amount) >= 50000
      reason: had {SUM(amount)} of cash {direction}
    daily_foreign_cash:
      where: type = 'cash' AND currency <> 'CNY'
      window: calendar_day
      group_by: direction
      having: SUM(base_amount) >= 10000
      reason: had foreign cash {direction} worth {SUM(base_amount)}

    daily_transfers:                    # Items 2 and 3
      where: >-
        type <> 'cash' AND currency = 'CNY'
        AND (subject_segment = 'business' OR COALESCE(cross_border, 0) = 0)
      window: calendar_day
      group_by: direction
      having: SUM(amount) >= :limit
      parameters:
        limit: {by: subject_segment, values: {business: 2000000}, default: 500000}
      reason: had {SUM(amount)} of transfers {direction}
    daily_foreign_transfers:
      where: >-
        type <> 'cash' AND currency <> 'CNY'
        AND (subject_segment = 'business' OR COALESCE(cross_border, 0) = 0)
      window: calendar_day
      group_by: direction
      having: SUM(base_amount) >= :limit
      parameters:
        limit: {by: subject_segment, values: {business: 200000}, default: 100000}
      reason: had foreign-currency transfers {direction} worth {SUM(base_amount)}

    daily_cross_border:                 # Item 4
      where: >-
        type <> 'cash' AND currency = 'CNY' AND cross_border = 1
        AND subject_segment IS DISTINCT FROM 'business'
      window: calendar_day
      group_by: direction
      having: SUM(amount) >= 200000
      reason: had {SUM(amount)} of cross-border transfers {direction}
    daily_foreign_cross_border:
      where: >-
        type <> 'cash' AND currency <> 'CNY' AND cross_border = 1
        AND subject_segment IS DISTINCT FROM 'business'
      window: calendar_day
      group_by: direction
      having: SUM(base_amount) >= 10000
      reason: had cross-border foreign-currency transfers {direction} worth {SUM(base_amount)}

model:
  path: china.amlscore
output:
  dir: alerts/china
