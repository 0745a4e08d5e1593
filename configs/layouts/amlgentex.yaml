# The output of AI Sweden's AMLGentex simulator, with its transactions under the column names of
# `amlscore synth`. It has dates only, and a blank party is outside the bank. Copy this file beside
# the data.
data:
  transactions: transactions.parquet
  columns:
    currency: null
    label: is_laundering

labels:
  cases: cases.csv                      # transaction_id, case_id and typology, for the reports
