"""Files that must not change under a reader, durable writes, HDF5, video and torch archives."""
