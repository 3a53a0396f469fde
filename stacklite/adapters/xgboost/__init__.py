"""What we know of XGBoost."""
