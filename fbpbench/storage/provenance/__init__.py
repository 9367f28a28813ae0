"""Decides whether stored work may be used again, by two checks.

`code` hashes the source that made it. `behaviour` watches a small piece of it being made again,
which also shows a changed variable or file. Work is reused only if both agree.
"""
