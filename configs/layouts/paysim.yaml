# PaySim, synthetic mobile money. Copy this file beside the data.
data:
  transactions: PS_*.csv
  columns:
    timestamp: step
    sender: nameOrig
    receiver: nameDest
    amount: amount
    type: type
    label: isFraud
  format:
    time_unit: h
    time_start: 2000-01-01              # The set has no calendar, so any midnight will do.
  # Not isFlaggedFraud, nor the balances after the payment: they can show how it ended.
  extra_features: [oldbalanceOrg, oldbalanceDest]
