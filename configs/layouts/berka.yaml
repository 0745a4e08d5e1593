# The ledger of a Czech bank (Berka, PKDD'99). Copy this file beside the data.
data:
  transactions: trans.asc
  columns:
    transaction_id: trans_id
    timestamp: date
    account: account_id
    counterparty: [bank, account]       # Blank for cash, interest and fees.
    direction: type
    amount: amount
    type: operation
  format:
    date_order: ymd                     # 930101
  values:
    debit: [VYDAJ, VYBER]
    credit: [PRIJEM]
  extra_features: [balance, k_symbol]

labels:
  cases:                                # The set has no labels. To train, list your own.
    path: cases.csv
    columns: {transaction_id: trans_id}
