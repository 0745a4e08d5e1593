# All that a config needs. Every other setting has a default: full.yaml lists them.
#
#   amlscore train -c configs/minimal.yaml
#   amlscore score -c configs/minimal.yaml
data:
  transactions: ../sample_data/transactions.parquet
  columns:
    label: is_laundering
