# Synthetic data, from `amlscore synth --rows 8000 --seed 13 --accounts accounts.csv --cases cases.csv`.
data:
  transactions: transactions.parquet
  accounts:
    path: accounts.csv
    attributes: [segment]
labels:
  cases: cases.csv
features:
  follow_up: 1d
model:
  params: {num_boost_round: 20}
alerts:
  rules:
    large_cash: type = 'cash' AND currency = 'USD' AND amount > 15000
  scenarios:
    cash_in_3_days:
      where: type = 'cash' AND direction = 'in' AND currency = 'USD'
      window: 3d
      having: SUM(amount) > 20000 AND COUNT(*) >= 2
output:
  remember_days: 10
