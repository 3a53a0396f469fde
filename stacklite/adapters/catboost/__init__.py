"""What we know of CatBoost."""
