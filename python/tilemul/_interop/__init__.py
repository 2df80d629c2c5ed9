"""Passes other libraries' arrays to the core, and turns its results into their arrays."""
