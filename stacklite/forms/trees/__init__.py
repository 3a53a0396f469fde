"""The array form of tree ensembles, and its kernels for one row, a few rows and many."""
