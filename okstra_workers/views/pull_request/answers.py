"""What we answer to a review comment or a red check, once its revision has ended."""

from okstra_workers.model.receipt import Receipt
from okstra_workers.views import format
from okstra_workers.views.inert import inert, inert_phrase
from okstra_workers.views.private import public
from okstra_workers.views.pull_request.accounts import account_of, cost_of, is_sound, proof_of, shortfall

_FOR_THE_CALLER = 2000
_LONGEST_ACCOUNT = 6000


def answer(run: Receipt, *, longest: int, commit: str | None = None, note: str | None = None) -> str:
    """`note` says why a patch was not pushed. Room is left for the caller's links and marker."""
    run = public(run)
    if commit:
        opening = f"Revised in {commit}." + (
            "" if is_sound(run) else f" **It did not pass**: {shortfall(run)}."
        )
    elif not is_sound(run):
        opening = f"Nothing was pushed. A revision was tried, and did not pass: {shortfall(run)}."
    elif note:
        opening = f"A revision is ready, but was not pushed. {inert_phrase(format.clipped(note, 1000))}"
    else:
        opening = "Nothing was changed."
    is_checked = commit or note or ((run.gates or run.verdicts) and not is_sound(run))
    proof = "\n".join(proof_of(run, 3)) if is_checked else ""
    closing = f"Run `{run.run_id}`. {cost_of([run])}"
    room = longest - _FOR_THE_CALLER - len(opening) - len(closing)
    proof = proof if len(proof) < room // 2 else ""
    # An account that did not pass claims work which is not there.
    account = (
        inert(account_of(run), min(room - len(proof), _LONGEST_ACCOUNT)) if commit or is_sound(run) else ""
    )
    parts = [opening, account, proof and f"Checks:\n\n{proof}", closing]
    return "\n\n".join(filter(None, parts))
