import pytest

from okstra_workers.cli.asking import plan_yaml
from okstra_workers.jobs.reading import load_plan
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Packet
from okstra_workers.model.receipt import ProposedPlan
from okstra_workers.views.cells import as_text
from tests.support.commands import HOSTILE


def loaded(tmp_path, text):
    (tmp_path / "plan.yaml").write_text(text, "utf-8")
    return load_plan(tmp_path / "plan.yaml")


@pytest.mark.parametrize(
    "text", [HOSTILE, "a\nb\n", " a \n\tb", "a\r\nb", "1e5", "null", "<<", "a\u202eb", "😀"]
)
def test_a_plan_is_safe_to_print_and_reads_back_the_same(tmp_path, text):
    packet = Packet(packet_id="1.10", objective=text, required=False, output_schema={"enum": [text, 1, None]})
    plan = ProposedPlan(packets=[packet], criteria=[text], synthesis_brief=text)
    assert as_text(plan_yaml(plan)) == plan_yaml(plan)
    assert loaded(tmp_path, plan_yaml(plan)).model_dump() == plan.model_dump()


def test_a_plan_is_read_as_leniently_as_a_job(tmp_path):
    plan = loaded(
        tmp_path, "packets: {packet_id: 1, objective: o, done_when: no}\ncriteria: c\nsynthesisBrief:"
    )
    assert (plan.packets[0].packet_id, plan.packets[0].done_when, plan.criteria) == ("1", ["no"], ["c"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# all gone", "packets: is empty"),
        ("packets: []", "keep at least one"),
        ("packets: {packetId: a, objective: o}\ncritera: c", r"critera \(line 2\).*mean 'criteria'"),
        ("- {packetId: a, objective: o, needs: b}", r"packets\[0\].needs"),
    ],
)
def test_a_wrong_plan_is_refused_with_its_place(tmp_path, text, expected):
    with pytest.raises(InvalidInput, match=expected):
        loaded(tmp_path, text)
