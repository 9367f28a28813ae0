"""Builds backbones, probes them, and extracts their features."""
