"""A fleet that runs model CLIs, verifies their work and accounts for every call.

Only the names exported here are public. Every submodule is private and may change.
"""
