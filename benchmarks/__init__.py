"""``make bench``: dynexplore and its peers in turn, in one process, on a warm page cache."""
