"""Reads the user's tables and finds the images that they name."""
