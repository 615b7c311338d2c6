"""One row number per motion of a sharded library, the same on every rank."""
