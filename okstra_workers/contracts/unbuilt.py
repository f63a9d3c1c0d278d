"""Names that the public contract reserves and this version refuses. Delete each as it is built."""

# By model class, in the spelling that users write.
FIELDS: dict[str, set[str]] = {
    "Job": {
        "approve",
        "attachments",
        "callbackUrl",
        "citations",
        "clarifications",
        "edges",
        "forEach",
        "gates",
        "inputsFrom",
        "outputSchema",
        "protectedPaths",
        "quorum",
        "reviewPlan",
        "roleSlots",
        "writePaths",
    },
    "Packet": {"agent", "gates", "outputSchema", "writePaths"},
    "Settings": {"api", "gates"},
}

# By field name.
VALUES: dict[str, set[str]] = {
    "access": {"write"},
    "runtime": {"anthropic", "gemini", "openai", "opencode"},
}

MAX_VERIFIERS = 1
PANEL_MESSAGE = "a panel of several verifiers is not supported yet; name one model"
