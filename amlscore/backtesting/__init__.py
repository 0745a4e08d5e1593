"""Walk-forward backtests, alert simulation and model comparison."""
