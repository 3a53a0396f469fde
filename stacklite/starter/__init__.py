"""A ready spec for a raw table."""

from stacklite.starter.build import starter_spec

__all__ = ["starter_spec"]
