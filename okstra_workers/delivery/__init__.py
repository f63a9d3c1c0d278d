"""Carrying deliveries: pushing, opening and following pull requests, and posting reviews."""
