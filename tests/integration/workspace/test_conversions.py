"""`apply` in repositories that convert their files. Git's own `add` is the judge."""

import shutil

import pytest

from okstra_workers.model.errors import Conflict, OkstraError
from okstra_workers.workspace.applying import apply_to_branch, apply_to_folder
from okstra_workers.workspace.originals import Source
from tests.support.repositories import act, commit, exactly, git, lines, write

CRYPT = {"filter.crypt.clean": "sh tools/rot13", "filter.crypt.smudge": "sh tools/rot13"}
REDACT = {"filter.x.clean": "sed s/hunter2/PASSWORD/", "filter.x.smudge": "sed s/PASSWORD/hunter2/"}


def plain(**changed):
    return lines(**{"l1": "$Id$", "l20": "hunter2"} | changed).encode()


def crlf(**changed):
    return plain(**changed).replace(b"\n", b"\r\n")


def wide(**changed):
    return plain(**changed).decode().encode("utf-16-le")


# Attributes, settings, and the form in which a checkout holds the file.
KINDS = {
    "crypt": ("*.vault filter=crypt", CRYPT, plain),
    "redact": ("*.vault filter=x", REDACT, plain),
    "eol": ("* text eol=crlf", {}, crlf),
    "autocrlf": ("", {"core.autocrlf": "true"}, crlf),
    "encoding": ("*.vault text working-tree-encoding=UTF-16LE", {}, wide),
    "ident": ("*.vault ident", {}, plain),
}


def checkout(project, attributes, settings, form=plain):
    git(write(project, {"tools/rot13": "tr a-z n-za-m"}), "init")
    for name, value in settings.items():
        git(project, "config", name, value)
    head = commit(project, {".gitattributes": f"{attributes}\n", "sub/a.vault": form()})
    act(project, "rm sub/a.vault; git checkout sub/a.vault")
    return head


def edit(file, form, **changed):
    content = file.read_bytes()
    for old, new in zip(form().split(b"\n"), form(**changed).split(b"\n"), strict=True):
        content = content.replace(old + b"\n", new + b"\n") if old != new else content
    file.write_bytes(content)
    return content


def added(project):
    git(project, "add", "--all")
    return git(project, "write-tree")


def branched(patch, folder, source):
    assert not apply_to_branch(patch, folder, source, name="fix", message="Fix").notices
    return git(folder, "rev-parse", "fix^{tree}")


@pytest.mark.parametrize("kind", KINDS)
def test_a_branch_holds_what_git_add_makes(fleet, project, kind):
    head, form = checkout(project, *KINDS[kind]), KINDS[kind][2]
    pin = fleet.snapshot(project / "sub")
    work = {"a.vault": edit(project / "sub/a.vault", form, l10="run"), "new.vault": form(l2="new")}
    patch = fleet.patch(pin, work)
    wanted = added(write(project / "sub", work))
    write(project, {"sub/a.vault": form(l10="since")})  # so the original is in the commit alone
    assert branched(patch, project / "sub", Source(head)) == wanted


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "crypt"])
def test_a_patch_of_stored_files_fits_a_checkout_and_a_branch(fleet, project, kind):
    source, form = Source(checkout(project, *KINDS[kind]), is_repo=True), KINDS[kind][2]
    work = "sed 's/line 10/run/' sub/a.vault > b; mv b sub/a.vault; printf 'hunter2\\n' > new.vault"
    if kind == "encoding":  # The checkout has it in UTF-16 too.
        work = {"sub/a.vault": form(l10="run"), "new.vault": "hunter2\n".encode("utf-16-le")}
    patch = fleet.patch(fleet.pin(project), work)
    tree = branched(patch, project, source)
    edit(project / "sub/a.vault", form, l8="mine")
    apply_to_folder(patch, project, source)
    assert (project / "sub/a.vault").read_bytes().endswith(form(l8="mine", l10="run")[10:])
    assert (project / "new.vault").read_bytes() in form()[form().index(b"h") :]
    write(project, {"sub/a.vault": form(l10="run")})
    assert added(project) == tree


def test_a_run_that_saw_only_the_cipher_may_add_a_file_and_not_edit_one(fleet, project):
    source, pin = Source(checkout(project, *KINDS["crypt"]), is_repo=True), fleet.pin(project)
    blind = fleet.patch(pin, "echo secret >> sub/a.vault")
    for attempt in (apply_to_folder, branched):
        with pytest.raises(Conflict, match="without seeing the real content"):
            attempt(blind, project, source)
    patch = fleet.patch(pin, "echo secret > new.vault; mv sub/a.vault moved")
    tree = branched(patch, project, source)
    apply_to_folder(patch, project, source)
    assert [(project / name).read_bytes() for name in ("new.vault", "moved")] == [b"secret\n", plain()]
    assert (git(project, "show", "fix:new.vault"), tree) == ("frperg", added(project))


def test_a_checkout_with_other_line_endings_keeps_them(fleet, project, tmp_path):
    head = commit(project, {"a": plain(), "gone": plain()})
    patch = fleet.patch(fleet.snapshot(project), "sed 's/line 10/run/' a > b; mv b a; rm gone")
    git(tmp_path, "clone", "-c", "core.autocrlf=true", project, "clone")
    apply_to_folder(patch, write(tmp_path / "clone", {"a": crlf(l8="mine")}), Source(head))
    assert exactly(tmp_path / "clone") == {"a": (crlf(l8="mine", l10="run"), 0)}


def test_a_file_that_was_committed_with_crlf_stays_so(fleet, project):
    head = commit(project, {"a": crlf()})
    git(project, "config", "core.autocrlf", "input")
    work = {"a": crlf(l10="run"), "new": crlf()}
    assert branched(fleet.patch(fleet.snapshot(project), work), project, Source(head)) == added(
        write(project, work)
    )


@pytest.mark.parametrize("by", ["patch", "work tree", "commit", "info"])
def test_a_filter_holds_whoever_named_it_and_no_script_of_the_patch_runs(fleet, project, by):
    rule = "*.vault filter=crypt"
    head = checkout(project, rule if by == "commit" else "", CRYPT)
    work = {"new.vault": "secret", "tools/rot13": "cat"} | ({".gitattributes": rule} if by == "patch" else {})
    patch = fleet.patch(fleet.snapshot(project), work)
    write(
        project, {".gitattributes": rule * (by == "work tree"), ".git/info/attributes": rule * (by == "info")}
    )
    branched(patch, project, Source(head))
    assert git(project, "show", "fix:new.vault") == "frperg"


@pytest.mark.parametrize(
    ("attributes", "settings", "cause"),
    [
        ("new filter=x", {"filter.x.clean": "echo no key >&2; false"}, "no key"),
        ("new filter=x", {"filter.x.required": "true"}, "filter 'x' failed"),
        ("new text", {"core.safecrlf": "true"}, "CRLF"),
        ("new working-tree-encoding=UTF-16", {}, "BOM"),
    ],
)
def test_what_git_cannot_convert_leaves_nothing_in_the_repository(
    fleet, project, attributes, settings, cause
):
    head = checkout(project, attributes, settings)
    patch = fleet.patch(fleet.snapshot(project), {"new": "secret\r\n"})
    before = exactly(shutil.copytree(project / ".git", project.parent / "before"))
    with pytest.raises(OkstraError, match=cause):
        branched(patch, project, Source(head))
    assert exactly(project / ".git") == before
