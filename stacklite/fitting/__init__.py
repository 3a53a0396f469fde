"""From specs and training rows to a fitted stack."""
