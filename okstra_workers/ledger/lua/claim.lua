-- Turn a reservation into a running attempt. Only one delivery of a message can: its `claimant`.

local run = get_run(args.run)
local attempt = run and get_attempt(run, args.attempt)
if not attempt or attempt.worker ~= args.worker then return reply({}) end
local step, worker = get_step(run, attempt.step), get_worker(args.worker)

-- A run that is resumed at once waits a little for the last checkpoint of the call that was cancelled.
local function is_stopping()
  local last = step.stopping and get_attempt(run, step.stopping)
  return last and last.held and math.abs(NOW - last.finishedAt) < 15000
end

if attempt.status == 'reserved' then
  if not is_open(run) or worker.draining or worker.out then
    cancel_reservation(run, attempt)
    if note_if_quiet(run) then wake_a_worker(run) end
    return reply({})
  end
  -- The awaited attempt may take long to come, so the slot is left to other steps meanwhile.
  if is_awaited(run, step.id) or is_stopping() then
    cancel_reservation(run, attempt)
    move(run, step, 'delayed', NOW + 1000)
    wake_a_worker(run)
    return reply({})
  end
  attempt.claimant = args.claimant
  open_attempt(run, step, attempt, NOW)
  hold_slot(run, attempt, NOW + worker.leaseMs)
  if attempt.paid then accounts.begin_probe(attempt) end
  if worker.doubted then
    save(worker).doubted = nil
    refresh_slots(worker)
  end
elseif attempt.claimant ~= args.claimant or attempt.status ~= 'running' then
  return reply({})
end

told.hear(run, step, attempt)
return reply({
  work = describe(run, step),
  allowances = step.paid and allowances_of(run, step, attempt.usage) or {},
  ticket = {
    run = run.id, step = step.id, seal = step.seal, attempt = attempt.id, worker = attempt.worker,
    workerName = attempt.workerName, cap = attempt.cap, model = attempt.model,
    account = attempt.account, startedAt = attempt.startedAt, heard = attempt.heard,
  },
})
