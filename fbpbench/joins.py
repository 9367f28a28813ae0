"""Reads the names of joined plugins."""


def joined_names(text: str) -> list[tuple[str, str]]:
    """Each member's label, which may be empty, and its plugin's name.

    >>> joined_names("large=clip+dinov2")
    [('large', 'clip'), ('', 'dinov2')]
    """
    members = (member.rpartition("=") for member in text.split("+"))
    return [(label.strip(), name.strip()) for label, _, name in members]
