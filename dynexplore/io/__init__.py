"""Watched files and URLs, durable writes, HDF5, TFRecord, video and torch archives."""
