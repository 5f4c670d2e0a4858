"""Starts clusters on loopback and measures them."""
