"""Patterns, which give options and rules to every table that they select."""
