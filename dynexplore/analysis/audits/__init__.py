"""Checks for the faults that train without an error and give a worse robot."""
