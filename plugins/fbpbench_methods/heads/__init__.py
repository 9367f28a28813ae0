"""The losses of the published methods, as heads. Each is named for its loss."""
