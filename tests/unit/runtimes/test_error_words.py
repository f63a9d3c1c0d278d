"""Refusals that no short wait ends, in the vendors' own words."""

import pytest

from okstra_workers.runtimes.failures import class_in


@pytest.mark.parametrize(
    ("message", "error_class"),
    [
        (
            "Rate limit reached on tokens per min (TPM): Limit 30000, Used 20000, Requested 15000.",
            "rate_limit",
        ),
        ("You hit your spend cap set by the owner of your workspace.", "no_credit"),
        ("Your API organization has reached its spend limit.", "no_credit"),
        ("You've hit your monthly spend limit · raise it at clau.de/usage-credits", "no_credit"),
        ("API Error: 400 You're out of extra usage. Add more at claude.ai/settings/usage", "no_credit"),
        (
            "API Error: 400 Third-party apps now draw from your extra usage, not your plan limits.",
            "no_credit",
        ),
        ("You've hit your 5-hour limit · resets 5:36pm (UTC) · out of usage credits", "usage_limit"),
        ("You've hit your usage limit. Upgrade to Plus to continue using Codex", "usage_limit"),
    ],
)
def test_words_alone_give_the_class(message, error_class):
    assert class_in(message) == error_class
