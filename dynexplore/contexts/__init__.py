"""Masked contexts around an anchor frame, for training policies, under optional quotas."""
