"""Waxwing beside its peers."""
