"""What the harness lends to plugins."""
