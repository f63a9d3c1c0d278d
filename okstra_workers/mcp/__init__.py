"""The MCP server, by which an agent submits, polls, reads and cancels."""
