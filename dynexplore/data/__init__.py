"""TrajectorySet, its fields and splits, and what a format must supply. It knows no format."""
