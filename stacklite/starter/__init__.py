"""A ready spec for a raw table."""

from stacklite.starter.recipe import starter_spec

__all__ = ["starter_spec"]
