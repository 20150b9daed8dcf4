"""Delta tables, which are watched and never written."""
