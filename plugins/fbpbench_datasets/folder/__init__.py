"""The `folder` dataset: the user's own images and labels. Start reading at `dataset.py`."""
