"""Opening, converting and merging datasets of any format."""
