"""Tables and plots about a fitted stack."""
