"""The embedded Redis: finding a server, and sharing one among commands."""
