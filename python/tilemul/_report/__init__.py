"""A plan's report, and how it is shown."""
