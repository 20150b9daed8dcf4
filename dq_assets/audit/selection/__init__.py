"""Fits rules to the columns that the rows have: patterns, `if_present`, and columns that are missing."""
