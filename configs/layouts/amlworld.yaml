# AMLworld, IBM's synthetic transactions (Altman et al.). Copy this file beside the data.
data:
  transactions: HI-Small_Trans.csv
  columns:
    timestamp: Timestamp
    sender: [From Bank, Account#1]      # The header has Account twice.
    receiver: [To Bank, Account#2]
    amount: Amount Paid
    currency: Payment Currency
    type: Payment Format
    label: Is Laundering
  extra_features: [Receiving Currency]
