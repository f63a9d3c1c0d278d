"""Workspaces: pinned once, then checked out afresh for each attempt on any machine."""

from okstra_workers.workspace.bundles import bundle_folder
from okstra_workers.workspace.checkouts import Checkout, Workspaces
from okstra_workers.workspace.folder import empty_snapshot, snapshot_folder
from okstra_workers.workspace.uploaded import snapshot_upload

__all__ = ["Checkout", "Workspaces", "bundle_folder", "empty_snapshot", "snapshot_folder", "snapshot_upload"]
