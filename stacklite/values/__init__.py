"""The immutable values that the steps take and return: specs, folds, predictions and fitted stacks."""
