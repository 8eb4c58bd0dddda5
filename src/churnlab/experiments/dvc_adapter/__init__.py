"""The only package that knows DVC's internals: its cache, its lock file and its experiment refs."""
