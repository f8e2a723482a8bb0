"""Stored formats and their migrations."""
