"""The commands, by subject. What only one of a module's commands needs, it imports when it runs."""
