"""The adapter for LightGBM."""
