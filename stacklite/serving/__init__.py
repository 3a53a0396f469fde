"""From a fitted stack and new rows to predictions."""
