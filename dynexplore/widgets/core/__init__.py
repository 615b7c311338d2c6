"""What every tab stands on: the state, its decisions, and the connection to the browser."""
