"""The fitted preprocessor, the feature encoders, and SQL transforms."""
