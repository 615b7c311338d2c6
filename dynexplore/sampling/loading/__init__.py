"""The loader: the order of batches, the ranks that divide them, and reading them ahead."""
