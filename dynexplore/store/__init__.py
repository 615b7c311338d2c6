"""The crash-safe store: a manifest and the HDF5 shards that it lists."""
