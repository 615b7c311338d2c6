"""Where the messages of a recording lie, and how to fetch their bytes. Nothing here knows what they mean."""
