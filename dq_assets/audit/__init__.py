"""Plan, run, sample and mask."""
