"""The names that the package offers to Python programs."""

import inspect

import pytest

import okstra_workers
from okstra_workers import AsyncClient, AsyncRun, Client, Run


def test_the_exported_names_exist_and_no_others():
    assert [
        getattr(okstra_workers, name).__name__ for name in okstra_workers.__all__
    ] == okstra_workers.__all__
    assert not hasattr(okstra_workers, "Settings")


@pytest.mark.parametrize(("blocking", "twin"), [(Client, AsyncClient), (Run, AsyncRun)])
def test_the_twins_take_the_same_arguments(blocking, twin):
    def calls(kind):
        names = {name for name in vars(kind) if not name.startswith("_")} - {"read_events"}
        return {name: inspect.signature(getattr(kind, name)).parameters for name in names}

    assert calls(blocking) == calls(twin)
