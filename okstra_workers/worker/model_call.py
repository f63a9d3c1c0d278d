"""One model call: its folder, its prompt, and what the worker finds afterwards."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from okstra_workers.config.masking import masked_work
from okstra_workers.config.settings import ModelSettings, Settings
from okstra_workers.ledger.texts import MissingText
from okstra_workers.model.calls import CallResult
from okstra_workers.model.checks import Changes, Findings
from okstra_workers.model.codes import ANSWERS, ErrorClass
from okstra_workers.model.errors import Unreachable
from okstra_workers.model.pins import BASE_DIFF, ModelPin, Setup
from okstra_workers.model.step import Result, baseline_of
from okstra_workers.process.disks import is_machine_fault
from okstra_workers.rules import prompts
from okstra_workers.rules.citation_forms import as_citations
from okstra_workers.rules.demands import forbids_shell
from okstra_workers.rules.model_step import ModelStep
from okstra_workers.rules.staffing import call_limits
from okstra_workers.rules.step import Done
from okstra_workers.rules.surroundings import Surroundings
from okstra_workers.rules.tries import ASTRAY
from okstra_workers.runtimes.call import Call, mark_of_use
from okstra_workers.runtimes.catalog import pin_of, runtime_of, tools_sentence
from okstra_workers.runtimes.mcp_servers import servers_for
from okstra_workers.runtimes.runner import run_call
from okstra_workers.worker.assignment import Assignment
from okstra_workers.worker.checkpoints import Checkpoints
from okstra_workers.worker.citations import Sources, look_up
from okstra_workers.worker.earlier_work import Earlier, earlier_work
from okstra_workers.worker.live import shown_live
from okstra_workers.worker.rescue import changes_at_once, changes_in
from okstra_workers.worker.scratch import EMPTY
from okstra_workers.worker.workbench import Place
from okstra_workers.workspace.capture import WritableCheckout
from okstra_workers.workspace.checkouts import Checkout
from okstra_workers.workspace.restoring import restore


def failed(error_class: ErrorClass, message: object) -> CallResult:
    return CallResult(error_class=error_class, message=str(message))


def call_model(task: Assignment) -> Done:
    setup, step = task.setup, task.work.step
    assert isinstance(step, ModelStep) and task.ticket.model
    pin = setup.models[task.ticket.model]  # the step's own, or its fallback
    model = _model_for(step, pin, task.settings)
    if model is None:
        return failed(
            ErrorClass.BAD_INVOCATION,
            f"This worker's configuration does not grant {', '.join(step.mcp_grants)}. "
            f"Give it the same models.{step.granted_to}.mcp_servers as the others.",
        ), None
    unproven = (pin_of(pin.name, model) if step.shell_commands else pin).unproven.get(step.access)
    if unproven and (task.settings.require_proven_isolation or setup.require_proven_isolation):
        return failed(ErrorClass.BAD_INVOCATION, f"require_proven_isolation is set, and {unproven}."), None
    if task.work.tries.kept:
        return _check_kept(task, step, model, task.work.tries.kept)
    private = task.custody.litter.enter_context(task.scratch.call_folder())
    place = _place(task, step, model)
    written, cwd = _written(step, place), place.checkout.path if place else private / EMPTY
    earlier = earlier_work(task, step, pin.name, model, written)
    task.custody.carried = earlier.carried
    around = replace(
        task.workbench.surroundings(place) if setup.workspace else Surroundings(),
        folder=str(cwd),
        step_id=task.work.step_id,
        going_on=earlier.for_the_prompt(str(cwd) if place else None),
        told=task.work.told,
    )
    call = _call(task, step, pin.name, model, place, around, private, earlier)
    checkpoints = Checkpoints(task, call, written, earlier)
    task.custody.litter.callback(checkpoints.await_idle)
    with checkpoints.periodically(), shown_live(task, checkpoints.changed_paths if written else None):
        result = _run(task, call)
    notices = [*earlier.notices, *result.notices, *(place.notices if place else [])]
    notices += [f"Model '{pin.name}': {unproven}."] if unproven else []
    result = result.model_copy(update={"notices": notices})
    findings = _reads(setup, step, result, around) if setup.workspace else None
    has_replied = result.error_class in (None, *ANSWERS)
    if findings and has_replied:
        findings = findings.model_copy(update={"used_shell": os.path.lexists(mark_of_use(private))})
        return result, _inspect(task, step, result, findings, place, checkpoints)
    if written or checkpoints.is_busy:
        task.keep(result, findings)
    checkpoints.await_idle()
    changes = changes_at_once(written, task.disks) if written else None
    checkpoints.at_the_end(changes, has_replied=has_replied)
    # The next try takes its checkpoint's place.
    if findings and step.try_number and result.error_class in ASTRAY:
        findings = findings.model_copy(update={"changes": changes})
    return result, findings


def _written(step: ModelStep, place: Place | None) -> WritableCheckout | None:
    own = place.checkout if place and step.access == "write" else None
    return own if isinstance(own, WritableCheckout) else None


def _place(task: Assignment, step: ModelStep, model: ModelSettings) -> Place | None:
    if step.access == "none":
        return None
    runtime = runtime_of(model)
    with_shell = runtime.gives_shell(model) and not forbids_shell(task.setup, step)
    with ExitStack() as cleanup:
        place = task.workbench.place(
            cleanup, writes=step.access == "write", with_shell=with_shell, loaded=runtime.loads_by_itself
        )
        if place.notices:  # A set-up has failed, or there is no shell.
            task.require_sound_disks("\n".join(place.notices))
        own = place.checkout if isinstance(place.checkout, WritableCheckout) else None
        task.custody.has_own_checkout = own is not None
        (task.custody.litter if own else task.custody.lent).enter_context(cleanup.pop_all())
    return place


def _check_kept(task: Assignment, step: ModelStep, model: ModelSettings, kept: Result) -> Done:
    """Goes on with a reply whose worker got no further."""
    assert kept.findings
    reply, findings = task.read(kept.text or ""), Findings.model_validate_json(task.read(kept.findings))
    place = _place(task, step, model)
    if (written := _written(step, place)) and findings.changes:
        restore(written, findings.changes.patch)
    own = place.checkout if place else None
    cited = _citations(task, step, reply, findings.changes, own, kept.unchecked_in or "")
    result = CallResult(text=reply, error_class=kept.error_class, message=kept.message)
    return result, findings.model_copy(update=cited)


def _model_for(step: ModelStep, pin: ModelPin, settings: Settings) -> ModelSettings | None:
    """None if this worker lacks one of the step's grants, which go with it to any model."""
    own = settings.models[pin.name]
    servers = servers_for(step.mcp_grants, settings.models.get(step.granted_to or "", own))
    pinned = {
        **pin.limits,
        "shell_commands": step.shell_commands or pin.shell_commands,
        "mcp_servers": servers,
    }
    return None if servers is None else own.model_copy(update=pinned | {"price": pin.price or own.price})


def _call(
    task: Assignment,
    step: ModelStep,
    name: str,
    model: ModelSettings,
    place: Place | None,
    around: Surroundings,
    private: Path,
    earlier: Earlier,
) -> Call:
    setup, work, shell = task.setup, task.work, place.shell if place else None
    tools = tools_sentence(model, step.access, has_shell=shell is not None)
    prompt = masked_work(prompts.render(setup, step, work.inputs, tools, task.read, around))
    if not task.outages.retry(lambda: task.moves.record_prompt(task.ticket, prompt, earlier.attempt)):
        task.monitor.stop()
    schema = step.reply_schema(setup)
    return Call(
        model_name=name,
        model=model,
        limits=call_limits(setup, name),
        stall_factor=2**work.tries.stalled,
        prompt=prompt,
        access=step.access,
        cwd=Path(around.folder),
        shell=shell,
        scratch=private,
        schema=schema if schema and schema.get("type") == "object" else None,  # runtimes take only objects
        budget_usd=task.monitor.spending.usd_left,
        conversation=earlier.record,
        continues=earlier.attempt or "",
        run_id=work.run_id,
        packet_id=step.packet_id or "",
        stage=step.stage,
        mode=step.mode,
        round=step.round,
    )


def _run(task: Assignment, call: Call) -> CallResult:
    task.custody.has_called = True
    result = run_call(call, task.monitor)
    if not task.monitor.was_tried:  # Its checkpoint cannot be why it failed.
        task.custody.carried = None
    # A reply that ignored the schema option may still hold the object. The rules will look.
    if result.error_class == ErrorClass.BAD_STRUCTURED_OUTPUT and result.text.strip():
        return result.model_copy(update={"error_class": None, "message": ""})
    return result


def _reads(setup: Setup, step: ModelStep, result: CallResult, around: Surroundings) -> Findings:
    shown = [pin.path for pin in setup.attachments if pin.text]  # What the prompt held has been read.
    shown += (
        [BASE_DIFF, *around.changed] if around.shows_diff or BASE_DIFF in (result.files_read or []) else []
    )
    shown += around.conventions.texts
    unseen, refused = result.unseen_reads, result.refused_edits
    if before := around.going_on.conversation:
        shown, unseen = shown + before.files_read, unseen or before.unseen_reads
        refused = list(dict.fromkeys([*before.refused_in(around.step_id), *refused]))
    return Findings(
        files_read=[*(result.files_read or []), *shown],
        unseen_reads=unseen or (result.files_read is None and step.access != "none"),
        refused_edits=refused,
    )


def _inspect(
    task: Assignment,
    step: ModelStep,
    result: CallResult,
    findings: Findings,
    place: Place | None,
    checkpoints: Checkpoints,
) -> Findings:
    """It takes a while, so all that is known is spooled before each part."""
    own, cites = place.checkout if place else None, step.checks_citations(task.setup)
    folder = str(own.path) if own else ""
    if step.access == "write":
        lost = {"error_class": ErrorClass.WORKER_LOST.value, "message": "It ended before it made the patch."}
        task.keep(result.model_copy(update=lost), findings)
    elif own or cites or checkpoints.is_busy:
        task.keep(result, findings, folder if cites else None)
    checkpoints.await_idle()
    try:
        if written := _written(step, place):
            changes: Changes | None = changes_in(written, task.custody, task.disks)
            checkpoints.at_the_end(changes, has_replied=True)
        else:
            checkpoints.at_the_end(None, has_replied=True)
            changes = own.changes() if own else None
        if changes and step.access == "read" and (changes.paths or changes.problems):
            # What its commands left behind is no fault, and no evidence either.
            changes, own = (None if findings.used_shell else changes.model_copy(update={"patch": ""})), None
        findings = findings.model_copy(update={"changes": changes})
        if not cites:
            return findings
        if step.access == "write":
            task.keep(result, findings, folder)
        return findings.model_copy(update=_citations(task, step, result.text, changes, own, folder))
    except Exception as error:
        if isinstance(error, Unreachable | MissingText) or is_machine_fault(error) or task.disks.glance():
            raise  # The draft is delivered.
        # The call is paid for, so its reply and usage are kept. Unchecked, it is refused.
        unchecked = Changes(problems=[f"It could not be checked: {error}"])
        return findings.model_copy(update={"changes": unchecked})


def _citations(
    task: Assignment, step: ModelStep, reply: str, changes: Changes | None, own: Checkout | None, folder: str
) -> dict[str, object]:
    """`folder` is where the call ran, which its reply may name."""
    checkout = cache(lambda: own or task.workbench.unchanged(task.custody.lent))
    sources = Sources(checkout, _earlier_versions(task, changes), partial(_quoted_texts, task, step))
    text = reply + (as_citations(reply) if step.reply_schema(task.setup) is not None else "")
    cited, has_more = look_up(text, sources, Path(folder) if folder else None)
    if not task.setup.job.workspace:  # An attached log or diff names files that are not here.
        cited = [citation for citation in cited if citation.file_exists]
    return {"cited": cited, "cites_too_much": has_more}


def _earlier_versions(task: Assignment, changes: Changes | None) -> Callable[[], dict[str, bytes]]:
    """The files that a patch or the job's branch has changed or deleted, as they were."""

    def read() -> dict[str, bytes]:
        bench = task.workbench
        paths = {*bench.patched_paths, *(changes.paths if changes else ())}
        with task.workspaces.pinned(task.workspace) as tree:
            pinned = {path: file.content for path in paths if (file := tree.read(path))}
        return (bench.comparison.deleted if bench.comparison else {}) | pinned

    return read if task.patches or (changes and changes.paths) or task.workspace.base else dict


def _quoted_texts(task: Assignment, step: ModelStep) -> list[str]:
    """No model wrote these, so to repeat a place that they name is to invent nothing."""
    setup = task.setup
    texts = [setup.job.task, *(task.read(pin.text) for pin in setup.attachments if pin.text)]
    packets = [each.packet for each in (step, *(node.step for node in task.work.inputs)) if each.packet]
    if not task.work.state.plan or task.work.state.plan_by_user:
        texts += [text for packet in packets for text in packet.inputs]
    return texts + [ran.output for name in setup.baselines if (ran := baseline_of(setup, name, task.read))]
