"""The one place where outside tables become ours."""
