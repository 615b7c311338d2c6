"""Copying spans of rows into batches: from mapped shards, from any reader, or from a device cache."""
