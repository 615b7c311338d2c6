"""Measures of how good each demonstration is, and the suspicion that sums them up."""
