"""From the user's words to configured plugins."""
