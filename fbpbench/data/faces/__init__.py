"""Finds the face in an image, aligns it, and recognises copies of it."""
