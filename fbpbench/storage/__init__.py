"""Bytes on disk, written safely, and the hashes that say when they are out of date."""
