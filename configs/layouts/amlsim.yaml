# The output of IBM's AMLSim simulator. Copy this file beside the data.
data:
  transactions: transactions.csv
  columns:
    transaction_id: tran_id
    timestamp: tran_timestamp
    sender: orig_acct
    receiver: bene_acct
    amount: base_amt
    type: tx_type
    label: is_sar
    case_id: alert_id                   # It gives the label away, so it is for reports only.
