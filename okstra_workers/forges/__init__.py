"""One adapter for each forge."""
