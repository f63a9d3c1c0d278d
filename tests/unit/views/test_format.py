import pytest

from okstra_workers.model.calls import Usage
from okstra_workers.views import format


@pytest.mark.parametrize(
    ("usd", "complete", "shown"),
    [
        (None, True, "unknown"),
        (0, False, "unknown"),
        (0, True, "$0.00"),
        (0.00000025, True, "$0.000000250"),
        (0.002, True, "$0.0020"),
        (0.0234, False, "$0.0234+"),
        (0.07 + 0.02, True, "$0.09"),
        (1234.567, False, "$1,234.57+"),
    ],
)
def test_a_cost_is_zero_only_when_it_is_known_to_be(usd, complete, shown):
    assert format.cost(usd, complete) == shown


@pytest.mark.parametrize(
    ("usage", "total", "in_and_out"),
    [
        (None, "unknown", "unknown"),
        (Usage(complete=False), "unknown", "unknown"),
        (Usage(), "0", "0 in, 0 out"),
        (Usage(input_tokens=1, cached_input_tokens=2000, output_tokens=5), "2,006", "2,001 in, 5 out"),
        (Usage(cache_write_tokens=7, complete=False), "7+", "7+ in, unknown out"),
    ],
)
def test_tokens_say_what_is_not_known(usage, total, in_and_out):
    assert (format.tokens(usage), format.tokens_in_and_out(usage)) == (total, in_and_out)


def test_times_sizes_and_budgets():
    assert list(map(format.duration, [-1, 0.25, 59.7, 3725, 93_600])) == [
        "0s",
        "0.2s",
        "1m",
        "1h 2m",
        "1d 2h",
    ]
    assert list(map(format.size, [512, 3 * 2**20])) == ["0.5 KB", "3.0 MB"]
    assert list(map(format.budget, [50, 0.125, 1000])) == ["$50", "$0.125", "$1,000"]


def test_a_column_of_costs_has_one_number_of_places():
    column = [0.34, 0.2377, None, 1e-7]
    assert [format.cost(usd, column=column) for usd in column[:3]] == ["$0.3400", "$0.2377", "unknown"]
    assert format.cost(12.5, complete=False, column=[12.5, 0.3]) == "$12.50+"
