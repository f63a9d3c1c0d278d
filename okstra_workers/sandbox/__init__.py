"""Confine a command: its files, its network and what it may use."""
