"""The operations that every front door shares, and who may do them."""
