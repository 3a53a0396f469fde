"""What we know of each library: the parts of its estimators, how to fit them, and their array forms."""
