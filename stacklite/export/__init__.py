"""A fitted stack in other people's formats."""
