"""Measuring the faults of teleoperation."""
