"""Confine a command: its files, its network and what it may use."""

from okstra_workers.contracts.private_files import private_paths

__all__ = ["private_paths"]
