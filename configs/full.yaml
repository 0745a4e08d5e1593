# Every setting, on the synthetic files in sample_data/. Only data.transactions and a source of
# labels are required. A value is the default unless its comment, or its section's, says "Example".
# Paths are relative to this file. Durations have a unit: 30min, 12h, 7d, 2w.

data:                                   # docs/input.md
  # Example. A file, a directory, a glob or a list of them: Parquet, CSV, gzipped CSV or XLSX.
  transactions: ../sample_data/transactions.parquet

  columns:                              # Ours: yours. null says that the files have none.
    transaction_id: transaction_id      # Optional: without one, a stable id is derived.
    timestamp: timestamp                # Or [date column, time column].
    sender: sender                      # Or a key of several columns, such as [Bank, Account].
    receiver: receiver                  # A blank sender or receiver is outside the bank.
    amount: amount                      # In a ledger, also [debit column, credit column].
    currency: currency                  # Optional.
    type: type                          # Optional: cash, wire, card...
    updated_at: null                    # Optional: of two versions of a payment, the later wins.
    # Outcomes, which are never features (docs/labels.md).
    label: is_laundering                # Example. A blank label is unknown, not negative.
    known_at: known_at                  # Optional: when the label became known.
    case_id: case_id                    # Optional: for recall by case.
    typology: typology                  # Optional: for recall by typology.
    # A one-sided ledger names these in place of sender and receiver.
    account: null
    counterparty: null
    direction: null                     # Debit or credit. Without it, the amount's sign decides.

  derived_columns: {}                   # Polars SQL over a file's columns: {amount: cents / 100}.
  filter: null                          # The rows to keep: status <> 'DECLINED'.

  extra_features: []                    # Your own columns, by name or by glob: ["f_*", channel].
  identifiers: []                       # Columns that accounts can share: [device, ip_address].

  accounts:                             # Example. Optional: one line for each account.
    path: ../sample_data/accounts.csv
    columns:
      account: account
      customer: customer                # Optional: a customer's accounts are also seen together.
      country: country                  # Optional.
    attributes: [segment]               # Columns to use as features, for both parties.

  lists:                                # Example. Values for `column IN name` in rules and scenarios.
    high_risk_countries:                # Or just the path of a text file with one value a line.
      path: ../sample_data/high_risk_countries.csv
      column: country

  rates:                                # Example. Without rates, currencies are never added up.
    path: ../sample_data/rates.csv
    base_currency: USD
    columns:
      date: date
      currency: currency
      rate: rate                        # The worth of one unit in the base currency.
    inverted: null                      # true: a rate is the price of the base currency instead.
    max_age: 7d                         # How long a rate holds.

  format:                               # null is worked out, if only one reading fits.
    encoding: utf-8                     # Of CSV files: windows-1252, gb18030...
    separator: null                     # One character, or the word tab.
    quote: '"'                          # Or "'". null: quotes are ordinary characters.
    escape: null                        # The character before a quote in a field, such as '\'.
    column_names: []                    # For transactions files without a header.
    null_values: []                     # Further values that mean blank.
    negative_amounts: null              # In a ledger they are a debit, a credit or a reversal.
    timestamp_format: null              # A strftime pattern, for a format that is not recognized.
    sheet: null                         # The sheet of a workbook.
    decimal_mark: null                  # "." or ",".
    date_order: null                    # dmy, mdy or ymd.
    time_of_day: null                   # For a time column of digits: hhmm or hhmmss.
    time_zone: null                     # The bank's zone, for times that have one: Europe/Berlin.
    time_unit: null                     # For times that are numbers: ns, us, ms, s, m, h or d.
    time_start: 1970-01-01              # The time that the number 0 stands for.
    text_columns: []                    # Ids or extra columns that look like numbers but are codes.

  values:                               # The words in your files, in any letter case.
    positive: [1, true, yes, y, t]      # Labels: laundering,
    negative: [0, false, no, n, f]      # not laundering,
    open: [open, pending, unknown]      # and not decided yet.
    debit: [d, dr, db, dbit, debit, out]    # A ledger's directions.
    credit: [c, cr, crdt, credit, in]

  on_conflict: stop                     # Or the version that wins: last_file_name, last_modified_file.
  max_reject_share: 0.01                # Bad rows go to rejects.csv. Past this share, a run fails.

features:                               # docs/features.md
  follow_up: 0d                         # Wait this long before scoring a row, and use what followed.
  lookback: 90d                         # The longest window; never more than the span fitted on.
  graph_lookback: 30d                   # The longest window of the searches for cycles and layers.
  reporting_thresholds:                 # Example. Amounts that launderers stay just under.
    - amount: 10000
      currency: USD                     # Every currency if left out.
      types: [cash]                     # Every type if left out.
      inclusive: false                  # Whether this very amount must be reported.
      margin: 0.2                       # "Just under" is within this share of the amount.

labels:                                 # docs/labels.md
  cases:                                # Example. Optional: in place of a label column, or beside it.
    path: ../sample_data/cases.csv      # One or several files, directories or globs.
    columns:                            # Ours: yours. A name left out is looked for as it stands.
      transaction_id: transaction_id    # Each line is about a transaction,
      account: null                     # or an account,
      customer: null                    # or a customer,
      alert_id: null                    # or an alert or a case that `score` published.
      start: null                       # Optional: the period that such a case covers,
      end: null                         # both ends included.
      opened_at: null                   # Optional: when the case was opened.
      status: null                      # Optional: without it, every case is confirmed.
      known_at: null                    # Optional: when the case was confirmed.
      case_id: case_id
      typology: typology
    statuses:                           # The words of the status column. A blank one is open.
      confirmed: [confirmed, reported, sar, str, 1, true, yes]
      cleared: [cleared, dismissed, false positive, 0, false, no]
      open: [open, pending, new, in progress, under review]
    side: either                        # The party in the case: either, sender, receiver or both.
    default_period: 90d                 # Before opened_at or known_at, for a line without a period.
  delay: 0d                             # How long outcomes take to settle. Later rows are left out.
  extracted_at: null                    # When the labels were taken; else the end of the data.
  allow_leaks: []                       # Columns to use although they give the label away.

split:                                  # docs/labels.md
  valid: 0.2                            # Shares of the latest rows, or the dates at which they start.
  test: 0.2                             # 0 gives up the test, for a model fitted on later rows.
  seed: 0                               # Of a split by subject, or of one without timestamps.

model:
  path: model.amlscore
  params:                               # docs/engine.md. LightGBM's names and aliases.
    objective: binary                   # The only one.
    boosting_type: gbdt                 # Or goss, which means the same as the default sampling.
    learning_rate: 0.1
    num_boost_round: 500                # The most trees.
    early_stopping_rounds: 50           # Stop after this many without gain on validation. 0: never.
    metric: auc                         # To stop on: auc, average_precision or binary_logloss.
    auc_tolerance: 2                    # Log loss selects among rounds within this many standard
                                        # errors of the best AUC. 0 by default if metric is given.

    grow_policy: leaf_wise              # Or level_wise, for small data.
    num_leaves: 31
    max_depth: 10                       # 0: no limit.
    min_data_in_leaf: null              # null: sized from the data.
    min_sum_hessian_in_leaf: 0.001
    min_gain_to_split: 0.01
    lambda_l1: 0.1
    lambda_l2: 1.0
    max_delta_step: 1.5                 # Caps a leaf's output, which steadies rare positives.
    monotone_constraints: []            # By feature name: {size: 1}. -1 falls, 1 rises.

    data_sample_strategy: goss          # bagging turns GOSS off.
    top_rate: null                      # GOSS keeps this share, by gradient, and draws other_rate
    other_rate: null                    # of all rows from the rest. With neither, it sizes itself.
    bagging_fraction: 1.0               # The share of rows for each tree,
    bagging_freq: 1                     # drawn again after this many trees.
    feature_fraction: null              # The share of features for each tree. null: by their number.
    scale_pos_weight: 1.0               # The weight of a positive row. Scores stay calibrated.
    is_unbalance: false                 # true gives both classes the same total weight.

    max_bin: 255
    bin_construct_sample_cnt: 65536     # The rows from which bins are learnt.
    enable_bundle: true                 # Exclusive feature bundling, for sparse columns.
    max_conflict_rate: 0.0              # At 0, bundling never changes the trees.
    histogram_subtraction: true         # false gives the same trees, more slowly.

    categorical_feature: []             # Text columns are categorical without being listed.
    max_cat_to_onehot: 4                # Up to this many levels, one is split from the rest.
    max_cat_threshold: 32               # The most levels on one side of a split.
    min_data_per_group: 100
    cat_smooth: 10.0
    cat_l2: 10.0

    seed: 0
    num_threads: 0                      # 0: every core. The model is the same for any number.
    verbose: -1                         # Above 0: log each round.

alerts:                                 # docs/alerts.md
  # At most one of these four. With none, `train` chooses the threshold with the best F1.
  threshold: null                       # A score from 0 to 1. `score` uses it without retraining.
  target_recall: null
  target_precision: null
  target_alerts_per_day: null
  thresholds:                           # Example. Thresholds by an account attribute.
    by: segment                         # Listed in data.accounts.attributes, or country.
    values:                             # Other accounts have the threshold above.
      business: 0.5
  suppressions: null                    # A file of subject, until, reason and optionally rule.
  capacity_per_day: null                # Marks the cases beyond it as overflow. None is dropped.
  cooldown: 14d                         # Hold back a customer who was alerted this recently,
  clear_rise: 0.1                       # unless the score rises by this much or the pattern is new.
  bands:                                # The scores at which the risk bands start.
    high: 0.9
    medium: 0.5
  rules:                                # Example. SQL conditions that alert whatever the score.
    very_large_cash: type = 'cash' AND currency = 'USD' AND amount > 25000
  case_gap: 30d                         # After a longer pause, activity starts a new case.
  case_pages: 1000                      # How many of a run's cases get an HTML page.
  review_sample: 25                     # Rows drawn for review from just below the threshold.
  random_sample: 25                     # Rows drawn for review from all unflagged ones.
  review_seed: 0
  related_transactions: 50              # The most listed for an alert, besides the flagged ones.
  scenarios:                            # Example. Conditions on a window of a subject's transactions.
    high_risk_wires:
      where: type = 'wire' AND counterparty_country IN high_risk_countries
      window: 30d                       # Or calendar_day, or business_day.
      group_by: direction               # Separate windows for each value.
      baseline: 90d                     # The period before the window, for BASELINE(...).
      having: SUM(base_amount) > :limit AND SUM(base_amount) > BASELINE(SUM(base_amount))
      parameters:
        limit:                          # Or just a value.
          by: subject_segment
          values: {business: 5000000}
          default: 500000
      priority: 0.5                     # The least score of its alerts.
      reason: had {SUM(base_amount)} of wires {direction} with listed countries

output:                                 # docs/operations.md
  dir: alerts                           # Each run of `score` publishes one directory here.
  group_readable: false                 # true lets the directory's group read what is published.
  remember_days: 90                     # For how long single scored rows are remembered.
  cache_history: true                   # Keep converted Parquet rows for the next run. docs/scale.md

monitoring:                             # docs/validation.md. Past a limit, `score` warns.
  score_psi: 0.25                       # Population stability index of the score,
  feature_psi: 0.25                     # and of the features, weighted by their importance.
  missing_rise: 0.2                     # Rise in the share of rows on which a feature is missing.
  unseen_rise: 0.05                     # Rise in the share of rows with an unknown category.
  low_volume: 0.5                       # A day under this share of its usual rows: a failed feed?

backtest:                               # docs/validation.md
  steps: 5                              # Periods of equal length, each with a new model.
  start: null                           # Of the first period. null: after half the labelled rows.

runtime:                                # docs/scale.md
  memory_limit: null                    # At least 750MB. null: 60% of the machine or container.
  workers: 0                            # Local Dask workers (needs the dask extra),
  scheduler: null                       # or the address of a Dask cluster.
  scratch_dir: null                     # For what does not fit in memory. null: the system's.
