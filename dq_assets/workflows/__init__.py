"""The only code that loads and saves."""
