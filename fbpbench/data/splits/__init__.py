"""Parts a dataset into training and test images."""
