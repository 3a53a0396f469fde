"""What we know of imbalanced-learn."""
