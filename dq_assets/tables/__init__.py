"""Table formats: describe a version, read it, commit to it."""
