"""What the forms of a run and of the fleet do."""

from starlette.responses import Response

from okstra_workers.model.answers import own_words
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import Conflict
from okstra_workers.model.receipt import Receipt
from okstra_workers.service.job_reading import read_job
from okstra_workers.service.protocol import revision_of
from okstra_workers.views.delivery import DeliveryView, changes_to
from okstra_workers.views.run import RunView, SummaryView
from okstra_workers.views.waiting import decision_stamp
from okstra_workers.web.amounts import usd_in
from okstra_workers.web.pages import PageRequest
from okstra_workers.web.rendering import url
from okstra_workers.web.submitting import start

_CHANGED = "What the run asks has changed since that page was shown, so nothing was done. Read it again."


def tell(request: PageRequest) -> Response:
    text, packet_id = request.form.get("text", ""), request.form.get("packet", "").strip() or None
    return request.done(
        f"The run was told. {request.operations.tell(request.run_id, text, packet_id).message}"
    )


def revise(request: PageRequest) -> Response:
    text, budget = request.form.get("text", ""), usd_in(request.form.get("revision budget", ""))
    return start(request, read_job(revision_of(request.run_id, text, budget)), "The revision")


def deliver(request: PageRequest) -> Response:
    form = request.form
    request.operations.deliver(
        request.run_id,
        follow="follow" in form,
        draft="draft" in form,
        base=form.get("base", "").strip() or None,
        branch=form.get("branch", "").strip() or None,
        together="together" in form,
        force="force" in form,
    )
    return request.done("The delivery was asked for.")


def approve_workflows(request: PageRequest) -> Response:
    operations, run_id = request.operations, request.run_id
    # A run that is resumed ends with another patch.
    if delivery := DeliveryView(operations.summary(run_id)).record:
        changes = changes_to(delivery.needs_approval, operations.diff(run_id).patch)
        if request.form.get("shown") != digest_of(changes):
            raise Conflict(_CHANGED)
    operations.approve_workflows(run_id)
    return request.done("The changes to CI workflows were approved.")


def cancel(request: PageRequest) -> Response:
    before = request.operations.summary(request.run_id)
    request.operations.cancel(request.run_id)
    if not before.finished_at:
        return request.done("The run was cancelled. Its finished work is kept.")
    if SummaryView(before).can_cancel:
        return request.done("The delivery was stopped.")
    return request.done(f"The run had already ended as {before.status}.")


def resume(request: PageRequest) -> Response:
    before, budget = request.operations.summary(request.run_id), usd_in(request.form.get("budget", ""))
    request.operations.resume(request.run_id, budget)
    if not before.finished_at:
        return request.done("The run was already going again.")
    return request.done(f"The run was resumed{f', with a budget of {budget:g} USD' if budget else ''}.")


def _as_shown(request: PageRequest) -> Receipt:
    """The run, unless it now asks for another decision than the form's."""
    run = request.operations.overview(request.run_id, brief=True)
    if RunView(run).needs_person and request.form.get("shown") != decision_stamp(run):
        raise Conflict(_CHANGED)
    return run


def approve(request: PageRequest) -> Response:
    is_tests = _as_shown(request).waiting_reason == "test_changes"
    request.operations.approve(request.run_id)
    return request.done("The changes to tests were accepted." if is_tests else "The plan was approved.")


def refuse(request: PageRequest) -> Response:
    request.operations.refuse(_as_shown(request).run_id)
    return request.done("The changes to tests were refused.")


def answer(request: PageRequest) -> Response:
    form, answers = request.form, {}
    for question in _as_shown(request).questions:
        # Own words win over a ticked option.
        given = form.get(f"text:{question.id}", "").strip() or form.get(f"choice:{question.id}", "")
        answers[question.id] = own_words(given) if question.options else given
    request.operations.answer(request.run_id, answers, assume="assume" in form)
    return request.done("The planner has your answers.")


def resume_account(request: PageRequest) -> Response:
    """Its form is on several pages. `back` names one: "/", or a run's id."""
    name, back = request.form.get("name", ""), request.form.get("back", "")
    state = "is no longer" if request.operations.resume_account(name) else "was not"
    return request.done(f"Account {name} {state} paused.", back if back in ("", "/") else url("runs", back))


def drain(request: PageRequest) -> Response:
    worker, *_ = request.operations.drain(request.form.get("name", ""))
    return request.done(f"Worker {worker.name} is draining: it finishes its calls, and takes no more.")
