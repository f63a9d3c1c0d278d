"""Prepared environments: a set-up runs once, and each checkout gets a copy of what it made."""
