"""Results that are made from other runs' predictions, or from outside ones."""
