"""Attachments, uploaded workspaces and callbacks, as a job names them."""

import pytest

from okstra_workers.config.settings import Settings
from okstra_workers.jobs.attachments import MAX_PROMPT_BYTES, prompt_texts
from okstra_workers.jobs.reading import load_job, parse_job
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import access_of

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"workspace": {"digest": DIGEST, "path": "."}}, "workspace: has both path and digest"),
        ({"workspace": {"digest": DIGEST, "ref": "main"}}, "workspace.ref: goes with repo only"),
        ({"workspace": {"digest": DIGEST + "\n"}}, "workspace.digest: is not a digest"),
        ({"attachments": [{"digest": DIGEST}]}, "attachments[0]: needs a name"),
        ({"attachments": [{"name": "a"}]}, "attachments[0]: needs a path"),
        ({"attachments": [{"path": "a", "digest": DIGEST}]}, "has both path and digest"),
        ({"attachments": ["a/Log.txt", "b/log.txt"]}, "attachments[1]: another attachment is named"),
        ({"attachments": [["a"]]}, "attachments[0]"),
        ({"attachments": "a", "access": "write"}, "needs a workspace"),
        *(
            ({"attachments": {"name": name, "digest": DIGEST}}, "cannot be its name")
            for name in ("../a", "a\\b", "..", ".GIT", 'a"b', "a\nb", "é" * 128)
        ),
        ({"callbackUrl": "https://me:secret@example.com/"}, "callbackUrl: must not carry credentials"),
        *(
            ({"callbackUrl": url}, "callbackUrl: must be an http or https URL")
            for url in ("example.com/hook", "file:///a", "http://", "http://a:b/", "http://a/\n", "http://[")
        ),
    ],
)
def test_a_wrong_field_is_named(fields, said):
    with pytest.raises(InvalidInput) as refusal:
        parse_job({"task": "Look.", **fields})
    assert said in str(refusal.value)
    assert "secret" not in str(refusal.value)


def test_paths_start_from_the_job_file(tmp_path):
    file = tmp_path / "job.yaml"
    file.write_text("task: Look.\nattachments:\n  - a.txt\n  - {path: b.txt, name: c.txt}\n")
    job = load_job(file)
    assert [item.path for item in job.attachments] == [f"{tmp_path}/a.txt", f"{tmp_path}/b.txt"]
    assert access_of(job) == "read"
    (tmp_path / "b.txt").mkdir()
    with pytest.raises(InvalidInput, match=r"\(line 3\).*a.txt does not exist.*\n.*b.txt is a folder"):
        load_job(file, settings=Settings())


def test_a_flag_replaces_an_uploaded_workspace(tmp_path):
    (tmp_path / "job.yaml").write_text(f"task: Look.\nworkspace: {{digest: '{DIGEST}'}}")
    assert load_job(tmp_path / "job.yaml", {"workspace": str(tmp_path)}).workspace.digest is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_is_text_however_it_was_saved(encoding):
    assert prompt_texts(["Naïve \x1b[1m한\r\n".encode(encoding)]) == ["Naïve \x1b[1m한\n"]


def test_only_whole_texts_that_fit_go_into_prompts():
    half = "x" * (MAX_PROMPT_BYTES // 2 + 1)
    binary = [b"\x89PNG\r\n", b"\0asm", b"ab\0cd"]
    assert prompt_texts([*binary, half.encode(), half.encode(), b""]) == [None, None, None, half, None, ""]
