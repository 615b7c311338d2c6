"""Statistics, and the normalizer that is fitted to them."""
