"""Running, comparing and applying DVC experiments."""
