"""Writing a dataset out, as a store or as LeRobot."""
