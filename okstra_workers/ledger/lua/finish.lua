-- Store an attempt's result and usage. The first answer for a live step wins, from whichever attempt.
-- `args.change` is what the rules make of the result; it is applied here if what they read still holds.

local RULES_GRACE_MS = 1000

local ticket = args.ticket
local run = get_live_run(ticket.run)
local step = find_or_await_step(run, ticket)
if not step then return reply({unknown = true}) end -- Its worker tries again later.

local function take(attempt)
  local wanted = wants_result(step, ticket.seal)
  -- A reply that lacks an instruction settles nothing, so it must not stop another attempt.
  local counts = wanted and (step.holder == attempt.id or not (args.errorClass or told.is_behind(run, step, attempt)))
  checkpoints.keep_last(run, step, attempt, counts and args.answered)
  if not args.errorClass then
    close_attempt(run, step, attempt, counts and 'completed' or 'superseded')
  elseif attempt.status == 'running' then
    close_attempt(run, step, attempt, args.stopped and 'cancelled' or 'failed', args.errorClass, args.message)
  end
  if not counts then return false end
  if args.answered then stop_attempts(run, step, 'superseded') end
  await_decision(run, step, args.result, attempt.id, NOW + (args.change and RULES_GRACE_MS or 0))
  step.answered = args.answered or nil
  return true
end

-- What the result says about its account, or about its model on that worker.
local function update_availability(attempt)
  local worker = get_worker(attempt.worker)
  if args.answered then accounts.note_answer(attempt) end
  accounts.note_plan(run, step, attempt, args.planUse)
  if args.effect == 'pause' then
    accounts.note_limit(run, step, attempt, {
      class = args.errorClass, message = args.message, resetsAt = args.resetsAt,
      modelOnly = args.modelOnly, avoidedOverage = args.avoidedOverage,
    })
  elseif args.effect == 'suspend' and worker and not worker.draining then
    suspend(worker, attempt.cap, args.errorClass, args.message)
  end
end

local attempt = restore_attempt(run, step, ticket)
if not attempt.reported then
  store_blobs(run)
  save(attempt).reported, attempt.claimant, attempt.progressAt, attempt.activity = true, nil, nil, nil
  attempt.action = nil
  if args.index then transcripts.put(run, attempt, args.index, args.entries) end
  attempt.output, attempt.log, attempt.modelId = args.output, args.log, args.modelId
  if attempt.awaited then call('DEL', awaited_key(run, step.id)) end
  attempt.awaited, attempt.waitsFor, attempt.uncalled = nil, nil, args.uncalled or nil
  if args.shuns then
    save(step).shunned = step.shunned or {}
    step.shunned[attempt.worker] = true
  end
  if args.usage and args.usage.complete then set_usage(run, attempt, args.usage) else raise_usage(run, attempt, args.usage) end
  local taken = take(attempt)
  if attempt.paid and not args.uncalled then
    sample_call(run, step, attempt, args.answered)
    count_usage(run, attempt)
    update_availability(attempt)
  end
  release_slot(run, attempt)
  if attempt.paid and args.uncalled then
    attempt.paid = false
    list_call(run, attempt, -1)
  end
  -- One that was superseded may have missed the checkpoint that the winner replaced.
  if attempt.status ~= 'superseded' then add_notices(run, args.notices) end
  if taken and args.change and args.epoch == run.epoch and args.tries == step.tries then
    apply(run, step, args.change)
  end
end

local grants = admit(args.scope)
return reply({
  undecided = step.state == 'undecided', final = has_final_outcome(run, step), grants = grants, quiet = note_if_quiet(run),
})
