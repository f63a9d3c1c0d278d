"""Workspaces: pinned once, then checked out afresh for each attempt on any machine."""

from okstra_workers.workspace.checkouts import Checkout, Workspaces
from okstra_workers.workspace.folder import snapshot_folder

__all__ = ["Checkout", "Workspaces", "snapshot_folder"]
