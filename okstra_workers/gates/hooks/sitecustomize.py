"""Every Python of a gate loads this. Where one runs unittest, it writes a line of JSON for each test.

It runs in the project's Python, of any version, and imports nothing that is not loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
IN_RUNNER = "OKSTRA_IN_TEST_RUNNER"
RESULTS = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
}


def place_of(test: "Any") -> "tuple[str, list[str]]":
    name, module = test.id(), type(test).__module__
    if module == "unittest.loader":  # It stands for a file that did not load.
        ending = test._testMethodName.replace(".", "/")
        stems = [os.path.join(folder, ending) for folder in sys.path]
        return next((os.path.abspath(s + ".py") for s in stems if os.path.isfile(s + ".py")), ending), []
    if module == "doctest":
        return os.path.abspath(test._dt_test.filename or "."), [name]
    file = getattr(sys.modules.get(module), "__file__", None)
    if not (file and name.startswith(module + ".")):  # A fixture, as "setUpClass (module.Class)".
        return "", [name]
    return os.path.abspath(file), name[len(module) + 1 :].split(".")


def report(test: "Any", result: str) -> None:
    import json

    file, names = place_of(getattr(test, "test_case", test))
    with open(os.path.join(HERE, "reports", str(os.getpid()) + ".lines"), "a") as lines:
        lines.write(json.dumps([file, names, result]) + "\n")


def listen_to(runner: "Any") -> None:
    running: "list[Any]" = []  # noqa: UP037
    original_run = runner.TextTestRunner.run

    def run(self: "Any", suite: "Any") -> "Any":
        os.environ[IN_RUNNER] = "1"
        running.append(self)
        try:
            return original_run(self, suite)
        finally:
            running.pop()

    def reporting(method: str) -> "Any":
        original = getattr(runner.TextTestResult, method)

        def add(self: "Any", test: "Any", *details: "Any", **named: "Any") -> "Any":
            # What a test runs is not part of the suite, and may be meant to fail.
            if len(running) == 1 and not (method == "addSubTest" and details[-1:] == (None,)):
                try:  # noqa: SIM105
                    report(test, RESULTS[method])
                except Exception:  # A test may have replaced anything.
                    pass
            return original(self, test, *details, **named)

        return add

    runner.TextTestRunner.run = run
    for method in RESULTS:
        setattr(runner.TextTestResult, method, reporting(method))


class AfterImport:
    """Waits for unittest to be imported, which most programs never do."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "unittest.main" and "_pytest" not in sys.modules:
            __import__("unittest.runner")
            listen_to(sys.modules["unittest.runner"])


def load_the_hidden_one() -> None:
    """The system or the project may have a sitecustomize too."""
    sys.path[:] = [folder for folder in sys.path if folder != HERE]
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = own


if __name__ == "sitecustomize":
    if IN_RUNNER not in os.environ and "PYTEST_CURRENT_TEST" not in os.environ:
        sys.meta_path.insert(0, AfterImport())
    load_the_hidden_one()
