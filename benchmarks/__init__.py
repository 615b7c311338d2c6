"""``make bench``: dynexplore and its peers side by side."""
