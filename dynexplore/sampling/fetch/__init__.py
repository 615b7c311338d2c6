"""From a plan to its rows: what is missing is decoded and kept, and then all is copied out."""
