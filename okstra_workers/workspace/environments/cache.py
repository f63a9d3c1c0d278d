"""Running each set-up once on a worker, and giving a bench its result."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from okstra_workers.config.settings import Settings
from okstra_workers.model.checks import GateRun
from okstra_workers.model.errors import GateUnavailable
from okstra_workers.model.pins import is_attachment_path
from okstra_workers.sandbox.addresses import Reach
from okstra_workers.sandbox.names import resolved
from okstra_workers.sandbox.proxy import reach_of
from okstra_workers.workspace.cache import Cache
from okstra_workers.workspace.capture import WritableCheckout
from okstra_workers.workspace.environments.bench import NO_REGISTRY, Bench
from okstra_workers.workspace.environments.choosing import Project, choose
from okstra_workers.workspace.environments.inputs import manifests_digest
from okstra_workers.workspace.environments.mirrors import own_mirrors, usual_registries
from okstra_workers.workspace.environments.outputs import Observation, Result
from okstra_workers.workspace.environments.recipes import Recipe, uses
from okstra_workers.workspace.environments.variables import named_variables, workers_variables
from okstra_workers.workspace.shelf import Shelf, key_of

CACHED_SETUPS = 8

Wanted = Recipe | str
"""A stated set-up, or the kind of project for which one is to be chosen."""


class SetupFailed(Exception):
    def __init__(self, recipe: Recipe, run: GateRun, *, by_patch: bool) -> None:
        self.recipe, self.run, self.by_patch = recipe, run, by_patch
        self.output = run.whole_output or run.output
        ending = "did not finish" if run.exit_code is None else f"exited with {run.exit_code}"
        super().__init__(f"`{recipe.shown[:300]}` {ending}")


@dataclass(frozen=True)
class Origin:
    """Where a bench's files come from."""

    checkout: Callable[[bool], AbstractContextManager[WritableCheckout]]
    """Makes another checkout, with the patches or without."""
    is_patched: bool
    owner: str
    """One tenant's set-up never serves another."""
    past: str | None = None
    """With it, only a set-up of this very pin serves. Another may hold a later README, file name or log."""
    is_evaluated: bool = False
    """Then a registry that is down stops the step, lest a commit or a model take the blame."""
    later: Path | None = None
    """The folder that holds the future of these files, if it is on this machine."""


@dataclass
class Prepared:
    recipes: list[Recipe] = field(default_factory=list)
    failures: list[SetupFailed] = field(default_factory=list)
    """Where the patches broke one, the bench has what it made before them."""


def prepare(
    bench: Bench, checkout: WritableCheckout, origin: Origin, wanted: Sequence[Wanted], settings: Settings
) -> Prepared:
    """For any number of threads; processes may share the cache."""
    prepared, layers, taken = Prepared(), [], set[str]()
    with _Cache(bench, origin, settings) as cache:
        for each in wanted:
            try:
                layers.append(cache.layer(each, checkout, prepared.failures))
            except SetupFailed as failure:
                prepared.failures.append(failure)
        for layer in filter(None, layers):
            if taken.isdisjoint(layer.result.inputs.made):  # Two gates may each make their own .venv.
                taken.update(layer.result.inputs.made)
                prepared.failures += _lay(layer, bench, origin)
                prepared.recipes.append(layer.recipe)
    if prepared.recipes:
        checkout.settle()
    return prepared


@dataclass(frozen=True)
class _Layer:
    recipe: Recipe
    result: Result
    entry: Path


def _lay(layer: _Layer, bench: Bench, origin: Origin) -> list[SetupFailed]:
    recipe, result = layer.recipe, layer.result
    # pip with no environment of its own changes the worker's, where the next set-up undoes it.
    if not bench.sandbox and uses("pip3?", recipe.command) and not result.venvs:
        run, _ = bench.set_up(recipe.settings, recipe.command, own_mirrors(), Reach())
        return [] if run.passed else [SetupFailed(recipe, run, by_patch=origin.is_patched)]
    result.lay_over(layer.entry, bench.folder, bench.stop)
    bench.add_tools(recipe.settings.cwd, result.venvs)
    return []


@dataclass(frozen=True)
class _Request:
    """A set-up, for the files of one checkout."""

    recipe: Recipe
    key: str
    top: Path
    files: Collection[str]


class _Cache(ExitStack):
    """The layers that it gives stay until it is closed."""

    def __init__(self, bench: Bench, origin: Origin, settings: Settings) -> None:
        super().__init__()
        self._bench, self._origin, self._settings = bench, origin, settings
        self._mirrors = own_mirrors()
        self._shelf = Shelf(Cache(settings.state_dir / "workspaces"), "environments", CACHED_SETUPS)

    def layer(self, wanted: Wanted, checkout: WritableCheckout, failures: list[SetupFailed]) -> _Layer | None:
        if (request := self._request(wanted, checkout)) is None:
            return None
        if not self._origin.is_patched:
            return self._found_or_made(request, None)
        if found := self._found(request):
            return found
        # Patched code gets only the hosts that the unpatched set-up reached, so that must have run here.
        with self._origin.checkout(False) as original:
            unpatched = self._request(wanted, original)
            before = self._found_or_made(unpatched, None) if unpatched else None
        try:
            return self._found_or_made(request, before.result.hosts if before else [])
        except SetupFailed as failure:
            failures.append(failure)
            return before

    def _request(self, wanted: Wanted, checkout: WritableCheckout) -> _Request | None:
        files = {path for path in checkout.files() if not is_attachment_path(path)}
        worker, sandbox = workers_variables(), self._bench.sandbox
        project = Project(checkout.path, files, worker["PATH"], self._mirrors.variables)
        if (recipe := choose(wanted, project) if isinstance(wanted, str) else wanted) is None:
            return None
        asked = (recipe.command, recipe.settings.cwd, named_variables(recipe.settings), self._origin.owner)
        confinement = sandbox and (sandbox.name, self._settings.sandbox.allow_hosts)
        machine = (worker["PATH"], str(checkout.path.parents[1]), self._mirrors, confinement)
        return _Request(
            recipe,
            key_of(asked, machine, self._origin.past, manifests_digest(checkout.path, files)),
            checkout.path,
            files,
        )

    def _found(self, request: _Request) -> _Layer | None:
        entries = self.enter_context(closing(self._shelf.entries(request.key, self._bench.stop)))
        for entry in entries:
            try:
                result = Result.of(entry)
            except (FileNotFoundError, ValueError):
                continue  # Damaged.
            if result.inputs.signature(request.top, request.files) == result.signature:
                return _Layer(request.recipe, result, entry)
        return None

    def _found_or_made(self, request: _Request, hosts: list[str] | None) -> _Layer:
        """With `hosts`, it is for the patched files, and reaches only those."""
        while not (found := self._found(request)):
            with self._shelf.turn(request.key, self._bench.stop):
                if found := self._found(request):
                    break
                self._make(request, hosts)
        return found

    def _make(self, request: _Request, hosts: list[str] | None) -> None:
        recipe, stop, patched = request.recipe, self._bench.stop, hosts is not None
        reach = replace(
            reach_of(self._settings, only=hosts),
            allow_hosts=[*self._settings.sandbox.allow_hosts, *self._mirrors.hosts],
            registries=lambda: [address for host in usual_registries() for address in resolved(host)],
        )
        with (
            self._origin.checkout(patched) as checkout,
            Bench(
                checkout.path, self._bench.sandbox, self._settings.sandbox, stop, self._origin.later
            ) as bench,
            self._shelf.scratch() as scratch,
        ):
            observed = Observation(bench.folder, stop)
            run, reached = bench.set_up(recipe.settings, recipe.command, self._mirrors, reach)
            if not run.passed:
                failure = SetupFailed(recipe, run, by_patch=patched)
                if self._origin.is_evaluated and (remark := run.output.rpartition("\n")[2]).startswith(
                    NO_REGISTRY
                ):
                    raise GateUnavailable(f"The set-up {failure}. {remark[1:-1]} Resume once it is back.")
                raise failure
            (entry := scratch / "entry").mkdir()
            result = observed.finish(recipe, reached, entry / "files", patched=patched)
            signature = result.inputs.signature(request.top, request.files)
            result.model_copy(update={"signature": signature}).store(entry)
            self._shelf.keep(request.key, entry)
