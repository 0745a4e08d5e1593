# Synthetic data: the generator's bank of 8,000 rows with seed 12, plus random extra columns.
data:
  transactions: transactions.parquet
  columns: {label: is_laundering, known_at: known_at}
  extra_features: [channel, risk_points]
  identifiers: [device]
  accounts:
    path: accounts.csv
    attributes: [segment]
features:
  follow_up: 1d
  reporting_thresholds:
    - {amount: 10000, currency: USD, types: [cash]}
model:
  params: {num_boost_round: 60, early_stopping_rounds: 0, min_data_in_leaf: 5, feature_fraction: 0.1}
alerts:
  rules:
    large_cash: type = 'cash' AND amount > 9000
output:
  remember_days: 10
