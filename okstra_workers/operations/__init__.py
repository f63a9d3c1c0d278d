"""What can be asked of a fleet, by any front door, over Redis or over HTTP."""
