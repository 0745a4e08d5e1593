# Synthetic data, from `amlscore synth --rows 8000 --seed 11`.
data:
  transactions: transactions.parquet
  columns: {label: is_laundering}
features:
  follow_up: 1d
  reporting_thresholds:
    - {amount: 10000, currency: USD, types: [cash]}
