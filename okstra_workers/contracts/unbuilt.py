"""Names that the public contract reserves and this version refuses. Delete each as it is built."""

# By model class, in the spelling that users write.
FIELDS: dict[str, set[str]] = {}

# By field name.
VALUES: dict[str, set[str]] = {
    "runtime": {"anthropic", "gemini", "openai", "opencode"},
}
