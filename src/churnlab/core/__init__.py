"""Configuration, exceptions, paths, the filesystem, git, progress and the terminal."""
