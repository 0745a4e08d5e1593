# The synthetic samples that come with IBM's AMLSim, which label accounts and not transactions.
# Copy this file beside the data. CSV files with these columns work too.
data:
  transactions: transactions.parquet
  columns:
    timestamp: time
    sender: sourceNodeId
    receiver: targetNodeId
    amount: value
  format:
    time_unit: d
    time_start: 2000-01-01              # The set has no calendar, so any midnight will do.

labels:
  cases:
    path: accounts.parquet
    columns: {account: nodeid, status: isFraud}
    side: both                          # Laundering is a transfer between two marked accounts.
