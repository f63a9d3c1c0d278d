"""Where Celery and kombu may be imported. import-linter cannot tell their public modules from the rest."""

import ast
from pathlib import Path

import okstra_workers

PACKAGE = Path(okstra_workers.__file__).parent
PUBLIC = {"celery", "celery.exceptions", "kombu"}


def imports_of_celery():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
                for module in modules:
                    if module and module.partition(".")[0] in ("celery", "kombu"):
                        yield path.relative_to(PACKAGE), module


def test_one_package_imports_celery_and_one_file_its_private_modules():
    found = list(imports_of_celery())
    assert {path.parent for path, _ in found} == {Path("worker/celery")}
    assert {path.name for path, module in found if module not in PUBLIC} == {"internals.py"}
