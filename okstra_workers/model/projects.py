"""The kinds of project whose set-up can be chosen, and the files at a workspace's top that show each."""

from collections.abc import Collection

REQUIREMENTS = (
    *("requirements.txt", "requirements/base.txt"),
    *(f"requirements{mark}{kind}.txt" for kind in ("test", "tests", "testing", "dev") for mark in "-_/"),
    *("test-requirements.txt", "dev-requirements.txt", "tests/requirements.txt"),
)
_SIGNS = {
    "python": ("pyproject.toml", "setup.py", *REQUIREMENTS),
    "node": ("package.json",),
    "go": ("go.mod",),
    "rust": ("Cargo.toml",),
}
PROJECTS = tuple(_SIGNS)


def projects_in(paths: Collection[str]) -> list[str]:
    return [project for project, signs in _SIGNS.items() if any(sign in paths for sign in signs)]
