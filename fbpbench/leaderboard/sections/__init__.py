"""What the tables say, as plain text that each format then escapes."""
