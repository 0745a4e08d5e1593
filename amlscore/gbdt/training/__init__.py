"""Tree growth and boosting. Prediction imports nothing from this package."""
