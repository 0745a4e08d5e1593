# Card payments from the Université libre de Bruxelles and Worldline: ready features, and no
# accounts. Copy this file beside the data.
data:
  transactions: creditcard.csv
  columns:
    timestamp: Time
    sender: null
    receiver: null
    amount: Amount
    label: Class
  format:
    time_unit: s
    time_start: 2000-01-01              # Time counts seconds from the first payment.
  extra_features: ["V*"]
