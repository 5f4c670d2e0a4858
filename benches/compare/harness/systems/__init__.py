"""How to start and drive each product."""
