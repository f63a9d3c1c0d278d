import gzip
import io
import json
import random
import subprocess
import tarfile
import zipfile

import pytest

from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Workspace
from okstra_workers.workspace import members
from okstra_workers.workspace.uploaded import snapshot_upload
from tests.support.repositories import commit, git, write

FILES = {"README": "hello", "src/é.py": "pass"}


def pinned(fleet, data, max_mb=1, **globs):
    return snapshot_upload(data, Workspace(**globs), max_mb, fleet)


def tar_of(files, *special):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, text in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(text)
            tar.addfile(header, io.BytesIO(text.encode()))
        for name, kind, target in special:
            header = tarfile.TarInfo(name)
            header.type, header.linkname = kind, target
            tar.addfile(header)
    return packed.getvalue()


def zip_of(files, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def test_an_archive_of_the_first_releases_client_is_taken_as_it_was_chosen(fleet):
    files = {"only/.gitignore": "*.log", "only/tracked.log": "kept"}
    origin = json.dumps({"version": 1, "commit": "a" * 40, "notices": ["Left out: .env"]})
    pin = pinned(fleet, tarfile.TarInfo.create_pax_global_header({"OKSTRA.origin": origin}) + tar_of(files))
    assert (fleet.files(pin), pin.commit, pin.notices) == (files, "a" * 40, ["Left out: .env"])


@pytest.mark.parametrize(
    "command",
    [
        "tar cf - -C project .",
        "tar czf - project",
        "git -C project archive --prefix=app-1/ --format=tar.gz HEAD",
        "git -C project archive --format=zip HEAD",
    ],
)
def test_archives_of_ordinary_tools(fleet, project, command):
    head = commit(project, FILES | {".gitignore": "build/", ".env": "sesame"})
    git(project, "pack-refs", *(["--all"] if "czf" in command else []))
    write(project, {"build/out": ""})
    data = subprocess.run(command.split(), cwd=project.parent, capture_output=True, check=True).stdout
    pin = pinned(fleet, data, exclude=[".gitignore"])
    assert (fleet.files(pin), pin.commit) == (FILES, head)
    assert "secrets: .env" in pin.notices[0]


def test_what_macos_and_windows_add_is_undone(fleet):
    extras = {"__MACOSX/app/._README": "", "app/.DS_Store": "", "._app": "", "app\\src\\": ""}
    data = zip_of({"app\\README": "hello", "app\\src\\é.py": "pass", **extras})
    assert fleet.files(pinned(fleet, data)) == FILES


@pytest.mark.parametrize("pack", [tar_of, zip_of])
@pytest.mark.parametrize(
    "name", ["../x", "a/../../x", "..\\x", "/x", "C:\\x", "README/x", ".GIT/x", "n" * 256]
)
def test_an_unsafe_name_is_left_out_with_a_notice(fleet, pack, name):
    pin = pinned(fleet, pack(FILES | {name: "unsafe"}))
    assert fleet.files(pin) == FILES
    assert "unsafe to create" in pin.notices[0]


def test_only_links_that_stay_inside_are_kept(fleet):
    special = [
        ("out", tarfile.SYMTYPE, ".."),
        ("in", tarfile.SYMTYPE, "README"),
        ("twin", tarfile.LNKTYPE, "README"),
        ("hard", tarfile.LNKTYPE, "../x"),
        ("device", tarfile.CHRTYPE, ""),
    ]
    pin = pinned(fleet, tar_of(FILES | {"out/x": "", ".okstra-attachments/a": ""}, *special))
    assert fleet.files(pin) == FILES | {"in": "-> README", "twin": "hello"}
    names = [notice.rpartition(": ")[2] for notice in pin.notices]
    assert names == ["out.", "device, hard.", "out/x.", ".okstra-attachments/a."]


REFUSED = {
    "empty": (lambda: b"", "not a tar"),
    "text": (lambda: b"hello" * 200, "not a tar"),
    "cut between entries": (lambda: tar_of({"a": "a", "b": "b"})[:1024], "cut short"),
    "cut gzip": (lambda: gzip.compress(tar_of(FILES))[:-4], "damaged"),
    "altered zip": (lambda: zip_of(FILES, zipfile.ZIP_STORED).replace(b"hello", b"jello"), "damaged"),
    "bzip2 in zip": (lambda: zip_of(FILES, zipfile.ZIP_BZIP2), "another method"),
    "huge header": (lambda: tar_of({"n" * 200_000: ""}), "impossible size"),
    "too large": (lambda: zip_of({"a": "0" * 2**21}), "over the limit of 1 MB"),
    "zip bomb": (lambda: zip_of({"a": "0" * 2**22}), "far more than the limit"),
    "gzip bomb": (lambda: gzip.compress(bytes(2**20)) * 5000, "far more than the limit"),
    "endless tar": (lambda: tar_of(dict.fromkeys(map(str, range(11)), "")), "over 10 entries"),
    "endless zip": (lambda: zip_of(dict.fromkeys(map(str, range(11)), "")), "over 10 entries"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_damaged_or_endless_archive_is_refused(fleet, monkeypatch, case):
    monkeypatch.setattr(members, "MAX_ENTRIES", 10)
    make, said = REFUSED[case]
    with pytest.raises(InvalidInput, match=said):
        pinned(fleet, make())


@pytest.mark.parametrize("pack", [zip_of, tar_of])
def test_random_damage_gives_a_pin_or_a_refusal(fleet, pack):
    chance, sound, outcomes = random.Random(1), pack(FILES), set()
    for _ in range(600):
        data = bytearray(sound)
        for _ in range(2):
            data[chance.randrange(min(len(data), 3072))] = chance.choice([0, 255, chance.randrange(256)])
        try:
            pinned(fleet, bytes(data)).model_dump_json()
            outcomes.add("pinned")
        except InvalidInput:
            outcomes.add("refused")
    assert outcomes == {"pinned", "refused"}


def test_globs_with_many_stars_end_and_match_as_in_git(fleet):
    ignore = ["*a" * 30 + "*b", "**/a/" * 30 + "b", "x*ab*ab", "y*[0-9]?*z"]
    kept = {".gitignore": "\n".join(ignore), "a" * 200: "", "a/" * 90 + "c": "", "xab": "", "y1z": ""}
    ignored = dict.fromkeys(["a" * 40 + "b", "xaababab", "ya1bz"], "")
    assert fleet.files(pinned(fleet, tar_of(kept | ignored))) == kept
