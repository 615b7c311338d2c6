"""What someone decided about a dataset, and the file that keeps it."""
