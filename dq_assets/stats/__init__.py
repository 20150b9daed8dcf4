"""Baselines and rhythms: numbers in, numbers out."""
