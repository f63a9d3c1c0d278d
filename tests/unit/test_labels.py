import pytest

from okstra_workers.cli.options import labels_in
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.labels import labels_text, labels_typed, pair_text

AWKWARD = ["a, b", "a,b=c", "a=b", '"q"', '"a"=b', ' say "hi" ', "Zürich 東京", "a\nb", "\\", ","]


@pytest.mark.parametrize(
    ("typed", "labels"),
    [
        ("", {}),
        ("team = red ,env=ci,", {"team": "red", "env": "ci"}),
        ("demo=rule-based program, not a model", {"demo": "rule-based program, not a model"}),
        ("to=Ann, Bob, env=ci", {"to": "Ann, Bob", "env": "ci"}),
        ('note="a, b=c", env=ci', {"note": "a, b=c", "env": "ci"}),
        ('sum=1+1=2, said="hi" twice, none=', {"sum": "1+1=2", "said": '"hi" twice', "none": ""}),
        (r'path="C:\dir"', {"path": r'"C:\dir"'}),
    ],
)
def test_labels_are_read_as_a_person_types_them(typed, labels):
    assert labels_typed(typed) == labels


@pytest.mark.parametrize("typed", ["team", "=red", "team, env=ci", "team=red, team=blue"])
def test_what_names_no_run_is_refused(typed):
    with pytest.raises(InvalidInput, match="label"):
        labels_typed(typed)


@pytest.mark.parametrize("text", AWKWARD)
def test_any_label_can_be_written_for_the_dashboard_and_for_the_command_line(text):
    labels = {text: text, "other": text, "last": ""}
    assert labels_typed(labels_text(labels)) == labels
    assert labels_in([pair_text(*pair) for pair in labels.items()]) == labels
