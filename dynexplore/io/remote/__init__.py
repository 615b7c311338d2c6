"""Files at a URL, and the folder that caches them."""
