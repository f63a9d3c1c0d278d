import json

import pytest

from okstra_workers.jobs.reading import load_job, parse_job
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.pins import Caller
from okstra_workers.service.policy import check_job

ITEMS = [{"name": "Café, Zoë", "id": "007"}, {"name": "no", "id": "1.10"}]
CSV = 'name,id\n"Café, Zoë",007\nno,1.10\n'


@pytest.fixture
def items(tmp_path):
    def load(content, name="items.csv", task="Do {{name}} {{id}}", **job):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        (tmp_path / "job.json").write_text(json.dumps({"task": task, "forEach": {"file": name}, **job}))
        return load_job(tmp_path / "job.json").for_each.items

    return load


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        "name\tid\r\nCafé, Zoë\t007\r\nno\t1.10".encode("utf-16"),
        CSV.encode("utf-16-le"),
        "name;id\nCafé, Zoë;007\nno;1.10\n",
        "sep=^\nname^id\nCafé, Zoë^007\nno^1.10\n",
        "Shops, by name, 2024;;;\n;;;\n;name;id;\n;Café, Zoë;007;\n;;;\n\n;no;1.10;\n",
        'name , id\n"Café, Zoë", 007 \nno, 1.10\n',
        ',name,id\n0,"Café, Zoë",007\n1,no,1.10\n',
    ],
)
def test_tables_as_spreadsheets_save_them_give_the_same_items(items, content):
    assert items(content) == ITEMS


@pytest.mark.parametrize("units", [",kg,$", "-,(kg),[EUR]", "Unit,km/h,", ",in hours,%", ",-,-"])
def test_a_row_of_units_is_no_item(items, units):
    found = items(f'name,a,b\n{units}\nx,1.5,"1,200"\ny,2,30\n', task="{{name}}")
    assert [item["name"] for item in found] == ["x", "y"]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("name,note\nmin,a\nsum,\n", "min sum"),
        ("name,note\nMIN,a\nSUM,\n", "MIN SUM"),
        ("name,note\nmean,a\ntotal,\n", "mean total"),
        ("name,id\nmin,1\nmax,2\nsum,3\n", "min max sum"),
        ("name,lines,note\nmin,10,a\nmax,20,b\ntotal,12,\n", "min max total"),
        ("name,a,b\nx,1,k\ny,3,l\nz,4,\n", "x y z"),
        ("name\nid\nname\nsum\n", "id name sum"),
        ("name,type\nname,text\nid,int\n", "name id"),
        (",name\n0,id\n1,name\n", "id name"),
        ("name,size\nm,n/a\ns,2\nkg,3\n", "m s kg"),
        ("name,version\napi,latest\nweb,1.2\ncli,2.0\n", "api web cli"),
        ("name,unit\nlength,m\nmass,kg\n", "length mass"),
        ('name,note\na,"two\nlines"\nb,\n', "a b"),
    ],
)
def test_a_real_item_is_not_taken_for_units_a_header_or_a_total(items, content, names):
    assert [item["name"] for item in items(content, task="{{name}}")] == names.split()


def test_windows_1252_is_read_with_a_warning(items):
    with pytest.warns(UserWarning, match="read as Windows-1252"):
        assert items(CSV.encode("cp1252")) == ITEMS


def test_quotes_keep_space_and_lines_and_one_column_keeps_its_commas(items):
    assert items('name,id\n" a\nb ",1\n') == [{"name": " a\nb ", "id": "1"}]
    assert items("Title\nname\na, b\n", task="{{name}}") == [{"name": "a, b"}]


@pytest.mark.parametrize(
    "form", ["[%s,\n%s]", '{"items": [%s, %s]}', "\ufeff%s\r\n\r\n%s\r\n"], ids=["list", "object", "lines"]
)
def test_json_values_stay_as_typed(items, form):
    content = form % ('{"name": "Café, Zoë", "id": "007", "gone": null}', '{"name": "no", "id": 1.10}')
    assert items(content, "items.json") == ITEMS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("i.csv", "name,id,name\na,1,b\n", "line 1: 2 columns are named 'name'"),
        ("i.csv", "name,id\na,b,1\n", "line 2: '1' is in column 3"),
        ("i.csv", "name,id\na\nb,2\n", "line 2: ends before the column 'id'"),
        ("i.csv", 'name,id\n"a,1\nb,2\n', "line 2: a quote is not closed"),
        ("i.csv", "name,id\na,1\nname,id\nb,2\n", "line 3: repeats the header"),
        ("i.csv", "name,id\na,1\nTotal,\n", "line 3: 'Total' looks like a total"),
        ("i.csv", "name,id\na,10\nb,25\nsum,35\n", "line 4: 'sum' looks like a total"),
        ("i.csv", "name;id\na;1.000,5\nb;2,25\n;1.002,75\n", "line 4: '1.002,75' looks like a total"),
        ("i.csv", "name,id\na,1\nTotal,=SUM(B2:B2)\n", "line 3: 'Total' looks like a total"),
        ("i.csv", "name,id\na,1\n\nFrom the wiki,\n", "line 4: 'From the wiki' looks like a total or a note"),
        ("i.csv", "name,id\n,widgets\na,1\n", "line 2: 'widgets' looks like a unit; remove the row or"),
        ("i.csv", "name,id\nfull,kg\na,1\n", "line 2: 'kg' looks like a unit"),
        ("i.csv", "name,id\n(full),(short)\na,b\n", "line 2: '(full)' looks like a unit"),
        ("i.csv", "\ufeffname\na\n\ufeffname\nb\n", "line 3: repeats the header"),
        ("i.csv", "id\n[mm]\n1\n", "line 2: '[mm]' looks like a unit"),
        ("i.csv", "name,id\n", "holds no items"),
        ("i.csv", "Name,id\na,1\n", "unknown name '{{name}}'; did you mean 'Name'?"),
        ("i.csv", "name,id\n이름입니다,1\n".encode("cp949"), "line 2 is not UTF-8"),
        ("i.csv", CSV.encode("mac-roman"), "line 2 is not UTF-8"),
        ("i.csv", "name,id\n1,Иван Петров\n".encode("cp1251"), "line 2 is not UTF-8"),
        ("i.csv", "name,id\n山田太郎,1\n".encode("cp932"), "line 2 is not UTF-8"),
        ("i.csv", "```csv\nname,id\na,1\n```\n", "line 4: remove the Markdown fence"),
        ("i.json", '[{"id": 1},]', "remove the comma"),
        ("i.xlsx", b"PK\x03\x04", "save the sheet as CSV"),
        ("i.json", '["a"]', "item 1 is not an object"),
        ("i.json", '[{"id": 1, "id": 2}]', "the key 'id' twice"),
        ("i.jsonl", '{"id": 1}\n{"id": }\n', "line 2: not valid JSON"),
        (
            "i.jsonl",
            '{"name": 1, "id": 1}\n{"nme": 2, "id": 2}',
            "item 2 lacks 'name', and task uses it; it has 'nme'",
        ),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(items, name, content, cause):
    with pytest.raises(InvalidInput) as refusal:
        items(content, name)
    assert cause in str(refusal.value)


def test_a_relative_repository_starts_from_the_job_file(items, tmp_path):
    found = items("repo\n./a\nhttps://example.com/b\n", task="Look", workspace={"repo": "{{repo}}"})
    assert found == [{"repo": str(tmp_path.resolve() / "a")}, {"repo": "https://example.com/b"}]


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"forEach": {"items": []}}, "forEach: has no items"),
        ({"forEach": {"items": ITEMS, "file": "a.csv"}}, "has items and file"),
        ({"forEach": {"glob": "*.py"}}, "forEach.glob: needs a workspace"),
        ({"forEach": {"glob": "*"}, "workspace": {"repo": "/r/{{path}}"}}, "needs one workspace"),
        ({"forEach": {"items": ITEMS, "minPassed": 3}}, "minPassed: is 3, but the items number 2"),
        ({"criteria": ["Has {{nmae}}"]}, "criteria[0]: unknown name '{{nmae}}'; did you mean 'name'?"),
        ({"workspace": "/r/{{id}}"}, "workspace.path: is the same for every item"),
        ({"approve": "plan"}, "approve: cannot be used with forEach"),
        ({"clarifications": "ask"}, "clarifications: cannot be ask"),
        (
            {"forEach": {"items": [{"r": "a"}, {"r": "-b"}]}, "workspace": {"repo": "/r", "ref": "{{r}}"}},
            "items[1]: the workspace.ref of item 2 must not start with a dash",
        ),
        (
            {"forEach": {"items": [{"r": ""}]}, "workspace": {"repo": "{{r}}"}},
            "workspace.repo of item 1 must not be blank",
        ),
    ],
)
def test_a_wrong_batch_is_refused(job, cause):
    with pytest.raises(InvalidInput) as refusal:
        parse_job({"task": "Do it.", "forEach": {"items": ITEMS}, **job})
    assert cause in str(refusal.value)


def test_the_allow_list_binds_each_items_repository():
    caller = Caller(token="ci", allowed_repos=["https://example.com/ours"])

    def check(*names):
        batch = {"items": [{"name": name} for name in names]}
        job = {"task": "t", "workspace": {"repo": "https://example.com/{{name}}"}, "forEach": batch}
        check_job(parse_job(job), caller)

    check("ours/a", "ours/b")
    with pytest.raises(InvalidInput) as refusal:
        check("ours/a", "theirs/b", "ours/../c")
    assert [problem.place[-8:] for problem in refusal.value.problems] == ["items[1]", "items[2]"]


@pytest.mark.parametrize("caller", [Caller(token="ci"), Caller()], ids=["api", "celery"])
def test_an_item_file_is_never_read_on_the_fleets_side(caller):
    with pytest.raises(InvalidInput, match=r"forEach\.file: a remote job cannot name a path"):
        check_job(parse_job({"task": "t", "forEach": {"file": "items.csv"}}), caller)
