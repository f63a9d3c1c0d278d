"""The dashboard: pages over the shared operations."""
