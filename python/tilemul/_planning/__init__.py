"""Targets, partitioners, plans and bound products."""
