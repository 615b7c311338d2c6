"""Writing LeRobot v3 and v2.1. What they hold is decided in ``sampling/as_lerobot``."""
