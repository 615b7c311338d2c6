"""What every tab stands on: the state, its decisions, and the line to the browser."""
