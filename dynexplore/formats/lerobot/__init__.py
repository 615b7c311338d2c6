"""LeRobot, versions 2 and 3."""
