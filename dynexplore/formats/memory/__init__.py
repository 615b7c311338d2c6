"""Arrays and tables in memory."""
