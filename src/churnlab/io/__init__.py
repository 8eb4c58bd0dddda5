"""Downloading, querying and parsing tables, and inferring the types of their columns."""
