"""Reading model.json, and migrating its older formats. No other package knows an old format."""
