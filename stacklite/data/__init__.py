"""Reading the user's tables, labels and weights into the few types that the rest of the package uses."""
