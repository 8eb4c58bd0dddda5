"""The sections of the report. Each module builds its sections from the findings."""
