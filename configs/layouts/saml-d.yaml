# SAML-D, a synthetic set for transaction monitoring. Copy this file beside the data.
data:
  transactions: SAML-D.csv
  columns:
    timestamp: [Date, Time]
    sender: Sender_account
    receiver: Receiver_account
    amount: Amount
    currency: Payment_currency
    type: Payment_type
    label: Is_laundering
    typology: Laundering_type           # It gives the label away, so it is for reports only.
  extra_features: [Received_currency, Sender_bank_location, Receiver_bank_location]
