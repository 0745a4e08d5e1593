"""Write the synthetic files in this directory: python sample_data/make.py"""

from datetime import timedelta
from pathlib import Path

import polars as pl

from amlscore.synthetic.generator import SyntheticDataGenerator, generate_transactions
from amlscore.synthetic.payments import CURRENCIES, UNITS_PER_USD

directory = Path(__file__).parent

generator = SyntheticDataGenerator(30_000)
transactions = generator.generate_transactions()
transactions.write_parquet(directory / "transactions.parquet", compression_level=19)
generator.generate_accounts().with_columns(
    monthly_income=pl.when(segment="business").then(500_000).otherwise(5_000)
).write_csv(directory / "accounts.csv")
pl.DataFrame({"country": ["JP"]}).write_csv(directory / "high_risk_countries.csv")
generator.generate_cases().write_csv(directory / "cases.csv")
generator.generate_case_export().write_csv(directory / "customer_cases.csv")

days = transactions["timestamp"].dt.date()
weeks = pl.date_range(days.min(), days.max(), timedelta(weeks=1), eager=True).alias("date")
rates = pl.DataFrame({"currency": CURRENCIES, "rate": 1 / UNITS_PER_USD})[1:]
weeks.to_frame().join(rates, how="cross", maintain_order="left_right").write_csv(
    directory / "rates.csv"
)

small = generate_transactions(1_000)
small.write_csv(directory / "small.csv", datetime_format="%Y-%m-%d %H:%M:%S")
small.write_excel(
    directory / "small.xlsx", worksheet="Transactions", autofit=True, float_precision=2
)
