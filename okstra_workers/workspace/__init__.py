"""Workspaces: pinned once, then checked out afresh for each attempt on any machine."""
