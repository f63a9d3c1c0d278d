"""The pure rules of a run: what each reply means, and what comes next. No I/O."""
