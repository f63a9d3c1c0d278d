"""What a reply may hold, and a job's globs. docs/reference/jobs.md lists these."""

MAX_DATA_DEPTH = 100
"""Many readers of JSON stop between 128 and 256 levels, and a receipt adds a few."""
MAX_DATA_MIB = 16
"""Of typed output, once it is indented."""
MAX_CITATIONS = 5000
MAX_CITED_FILES = 200_000
"""How many files a reply's citations may mean together. A short name means each file that ends in it."""
MAX_VALUES = 100_000
"""In the JSON of a plan or a verdict."""
MAX_ISSUES = 500
MAX_GLOBS = 2000
"""In one list of a job, and in a whole plan. Each is tried on every path."""
MAX_GLOB_CHARACTERS = 4096


def is_deeper(value: object, levels: int) -> bool:
    """Whether lists and maps are nested in it deeper than that. It does not recurse."""
    level = [value]
    for _ in range(levels):
        inner = (
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, dict | list)
        )
        if not (level := [item for items in inner for item in items if isinstance(item, dict | list)]):
            return False
    return any(isinstance(each, dict | list) for each in level)
