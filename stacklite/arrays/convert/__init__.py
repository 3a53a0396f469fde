"""Converters: from one fitted estimator to an array model, by exact type from a fixed table."""
