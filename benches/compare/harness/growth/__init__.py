"""Waxwing at a size, and at ten times it."""
