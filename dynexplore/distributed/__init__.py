"""Many processes: ranks, failure that reaches all of them, and the motion index."""
