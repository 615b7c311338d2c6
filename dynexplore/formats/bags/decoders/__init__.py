"""From the bytes of many messages to a column for each member, by the schemas in the file."""
