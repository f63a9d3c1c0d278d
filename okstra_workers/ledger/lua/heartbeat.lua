-- Renew a worker and its attempts, take back those that were reaped, and say which must stop and what the others may use.
-- `args.unchanged` are attempts with nothing to report. If a mere renewal may not do for one, the reply asks for reports.
-- `args.out` is why the worker takes no steps for now. `args.spooled` are results on its disk that no thread of its own holds.

local function join(registration)
  registration.benches = {}
  local worker = create(PREFIX .. 'workers', registration.id, registration)
  for cap, account in pairs(worker.offers) do
    call('HSET', scope_key(worker.scope, 'offers:' .. cap), worker.id, account)
    call('HINCRBY', scope_key(worker.scope, 'accounts:' .. cap), account, 1)
  end
  accounts.join(worker)
  for account, cap in pairs(worker.caps) do call('ZADD', account_key(account, 'caps'), cap, worker.id) end
  for cap, message in pairs(worker.refusals or {}) do suspend(worker, cap, 'gate_unavailable', message, 'for good') end
  refresh_slots(worker)
  return worker
end

local function take_back(run, step, attempt)
  save(attempt).status, attempt.errorClass, attempt.message, attempt.finishedAt = 'running', nil, nil, nil
  save(step).open[attempt.id] = true
  emit(run, 'attempt_returned', label(step) .. ' is still running on ' .. attempt.workerName .. '.', step, attempt)
end

-- Whether the attempt should go on.
local function renew(worker, report)
  local ticket = report.ticket
  local run = get_live_run(ticket.run)
  local step = find_or_await_step(run, ticket)
  if not step then return run and not run.finishedAt end
  local attempt = restore_attempt(run, step, ticket)
  if attempt.reported then return true end
  local wanted = not run.finishedAt and wants_result(step, ticket.seal)
  if wanted and attempt.errorClass == 'worker_lost' then take_back(run, step, attempt) end
  if attempt.status == 'running' and not wanted then close_attempt(run, step, attempt, 'superseded') end
  if attempt.status == 'running' and step.holder ~= attempt.id then
    -- It takes the place of a retry that has not begun, so that the call is not made twice.
    local holder = step.holder and get_attempt(run, step.holder)
    if holder and holder.status == 'reserved' then cancel_reservation(run, holder) end
    if not step.holder then
      move(run, step, 'running')
      step.holder = attempt.id
    end
  end
  hold_slot(run, attempt, NOW + worker.leaseMs)
  raise_usage(run, attempt, report.usage)
  accounts.note_plan(run, step, attempt, report.planUse)
  if attempt.waitsFor ~= report.waitsFor then save(attempt).waitsFor = report.waitsFor end
  if report.progressAgoMs then
    save(attempt).progressAt, attempt.activity = NOW - report.progressAgoMs, report.activity
  end
  return attempt.status == 'running' and not told.is_behind(run, step, attempt)
end

local function renew_leases(worker, ids)
  for first = 1, #ids, WORDS_A_COMMAND do
    local some, scored = {unpack(ids, first, math.min(#ids, first + WORDS_A_COMMAND - 1))}, {}
    for index, expiry in ipairs(call('ZMSCORE', PREFIX .. 'leases', unpack(some))) do
      if not expiry then return false end
      scored[2 * index - 1], scored[2 * index] = NOW + worker.leaseMs, some[index]
    end
    call('ZADD', PREFIX .. 'leases', unpack(scored))
  end
  return true
end

local worker = get_worker(args.worker) or (args.registration and join(args.registration))
if not worker then return reply({unknown = true}) end

stamp_clock(worker.leaseMs)
call('ZADD', PREFIX .. 'pulses', NOW + worker.leaseMs, worker.id)
if args.draining and not worker.draining then withdraw_offers(worker) end
for cap, suspension in pairs(worker.benches) do
  if suspension.ends and NOW >= suspension.ends then lift_suspension(worker, cap) end
end
if worker.out ~= args.out then
  save(worker).out = args.out
  refresh_slots(worker)
  for _, id in ipairs(args.out and call('SMEMBERS', worker_held(worker.id)) or {}) do
    local run = get_run(call('HGET', PREFIX .. 'held', id))
    if get_attempt(run, id).status == 'reserved' then
      cancel_reservation(run, get_attempt(run, id))
      note_if_quiet(run)
      wake_a_worker(run)
    end
  end
end
for _, names in ipairs(args.spooled or {}) do
  local run = get_live_run(names[1])
  local attempt = run and get_attempt(run, names[2])
  if attempt and attempt.paid and not attempt.reported then
    if args.out and attempt.awaited ~= args.out then
      local step = get_step(run, attempt.step)
      emit(run, 'waiting', label(step) .. ' has a result that ' .. worker.name .. ' is yet to deliver. ' .. args.out, step, attempt)
    end
    save(attempt).awaited = args.out or attempt.awaited or true
    call('SET', awaited_key(run, attempt.step), 1, 'PX', AWAITED_MS)
  end
end
local stop = {}
for _, report in ipairs(args.reports) do
  if not renew(worker, report) then stop[#stop + 1] = report.ticket.attempt end
end
-- Only now, so that each counts what the others have just reported.
local allowances = {}
for _, report in ipairs(args.reports) do
  local run = get_live_run(report.ticket.run)
  local attempt = run and get_attempt(run, report.ticket.attempt)
  if attempt and attempt.paid then
    allowances[#allowances + 1] = {attempt.id, allowances_of(run, get_step(run, attempt.step), attempt.usage)}
  end
end
if worker.hasNews and #args.unchanged == 0 then save(worker).hasNews = nil end
local renewed = renew_leases(worker, args.unchanged)
return reply({
  stop = stop, allowances = allowances, draining = worker.draining, asks = worker.hasNews or not renewed,
  workers = call('ZCARD', PREFIX .. 'pulses'), now = NOW,
})
