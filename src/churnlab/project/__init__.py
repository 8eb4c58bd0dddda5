"""Creating and upgrading a user's project."""
