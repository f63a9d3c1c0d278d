"""Which files tell a CI system what to run. It runs them with the repository's secrets, before any review."""

import posixpath
from collections.abc import Iterable, Mapping

from okstra_workers.workspace.patterns import Patterns

_FOLDERS = """
    .github/workflows .github/actions .gitea/workflows .gitea/actions .forgejo/workflows .forgejo/actions
    .gitlab/ci .gitlab-ci .circleci .buildkite buildkite .woodpecker .semaphore .teamcity .tekton .builds
    .azure-pipelines .azuredevops .pipelines .harness .jenkins .codefresh .depot zuul.d .zuul.d
""".split()  # noqa: SIM905 (a list would take a line each)
_NAMES = """
    action.y*ml *.gitlab-ci.y*ml .gitlab-ci*.y*ml jenkinsfile jenkinsfile.* *.jenkinsfile .travis.y*ml
    azure-pipelines*.y*ml .azure-pipelines*.y*ml .vsts-ci.y*ml bitbucket-pipelines.y*ml .drone.*
    .woodpecker.y*ml appveyor.y*ml .appveyor.y*ml .cirrus.* buildkite.y*ml buildkite.json cloudbuild*.y*ml
    cloudbuild*.json buildspec*.y*ml codemagic.y*ml bitrise.y*ml codefresh.y*ml .build.y*ml .zuul.y*ml
    zuul.y*ml .taskcluster.y*ml
"""
_FILES = Patterns(_NAMES.split())
_MOST_HOPS = 40


def ci_files(changed: Iterable[str], links: Mapping[str, str]) -> list[str]:
    """Paths start at the repository's top. What a CI file or folder links to counts as well."""
    links = {path.casefold(): target.casefold() for path, target in links.items()}
    places = {*_FOLDERS, *(path for path in links if _FILES.decide(path, False))}
    for _ in range(_MOST_HOPS):
        reached = {
            posixpath.normpath(posixpath.join(posixpath.dirname(link), target, place[len(link) + 1 :]))
            for link, target in links.items()
            for place in places
            if _overlap(link, place)
        }
        if reached <= places or len(places) > 1000:  # Links may lead in a circle.
            break
        places |= reached
    return sorted(
        path
        for path in changed
        if _FILES.decide(path.casefold(), False) or any(_overlap(path.casefold(), place) for place in places)
    )


def _overlap(path: str, place: str) -> bool:
    """A file above a place, such as a link named `.github`, decides what the place holds."""
    return place == "." or f"{path}/".startswith(f"{place}/") or place.startswith(f"{path}/")
