import subprocess

from okstra_workers.model.job import Deliver


def test_branch_names_are_judged_as_git_judges_them(tmp_path):
    names = "a/b a.b é a@b a{b} a..b a//b /a a/ a. .a a/.b a.lock a.lock/b a@{b a~ a^ a:b a? a* a[ a\\b"
    for name in [*names.split(), "HEAD", "-a", "a b", "a\tb", "a\x7f"]:
        git = subprocess.run(
            ["git", "check-ref-format", "--branch", name], cwd=tmp_path, capture_output=True, check=False
        )
        try:
            Deliver(branch=name)
        except ValueError:
            assert git.returncode, name
        else:
            assert not git.returncode, name
