"""The truth for batches, results, holds and cursors."""
