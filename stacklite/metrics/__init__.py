"""Metrics: their names, their scores, and the convex losses that they stand for."""
