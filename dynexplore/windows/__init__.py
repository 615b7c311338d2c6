"""Fixed-length windows of unbroken time, for training dynamics models."""
