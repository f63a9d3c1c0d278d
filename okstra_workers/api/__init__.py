"""The HTTP API: a front door, with no rules of its own."""
