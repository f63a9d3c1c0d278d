"""Finding out what is wrong: `doctor`, `audit` and error reports."""
