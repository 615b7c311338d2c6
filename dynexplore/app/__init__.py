"""The command line, the lab and the report."""
