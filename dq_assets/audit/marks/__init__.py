"""Remembers which rows of a large table failed, so that samples and segments need not judge the rows again."""
