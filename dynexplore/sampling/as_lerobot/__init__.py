"""Any dataset, described as LeRobot would describe it. The export writes this, and LeRobot's trainer reads it."""
