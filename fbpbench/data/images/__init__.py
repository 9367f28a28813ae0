"""Decodes images, keeps resized ones, and recognises copies."""
