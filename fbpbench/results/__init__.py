"""What a result is, and its statistics. Nothing here needs torch or a dataset."""
