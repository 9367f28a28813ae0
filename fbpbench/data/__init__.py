"""From a dataset's folder to checked samples and splits."""
