"""Templates, which are named groups of checks with typed parameters."""
