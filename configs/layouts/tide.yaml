# The output of the Tide simulator (van den Beukel, Rožanec and Varbanescu), with its transactions
# under the column names of `amlscore synth`. Copy this file beside the data.
data:
  transactions: transactions.parquet
  columns:
    label: is_laundering
  accounts:
    path: accounts.csv                  # account, customer and country
    attributes: [category]

labels:
  cases: cases.csv                      # transaction_id, case_id and typology, for the reports
