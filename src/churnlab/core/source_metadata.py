"""The provenance of the table that the pipeline read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SourceMetadata:
    """The content of data/raw/source.json. `synthetic` is true for generated sample data."""

    path: str
    sha256: str
    synthetic: bool
