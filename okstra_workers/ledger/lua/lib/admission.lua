-- Admission: by priority, then runs in turn. A grant reserves a worker's slot, the account's, and the budget.

local RESERVATION_MS = 5000
local GIVE_UP_MS = 24 * 3600 * 1000
local MOVES_PER_SCRIPT = 1000
-- Each open item takes a turn of its own, so a batch keeps few that are not making a call.
local IDLE_ITEMS = 32

local function reserve(run, step, slot, attempt_id)
  local worker = get_worker(slot.worker)
  local attempt = create(run_key(run, 'attempts'), attempt_id, {
    id = attempt_id, step = step.id, worker = worker.id, workerName = worker.name,
    cap = slot.cap, model = worker.modelNames[slot.cap], account = slot.account, paid = step.paid, status = 'reserved',
  })
  move(run, step, 'running')
  step.holder = attempt.id
  if run.count.ready == PAGE_STEPS / 2 - 1 and note_if_quiet(run) then wake_a_worker(run) end
  hold_slot(run, attempt, NOW + RESERVATION_MS)
  if attempt.paid then accounts.reserve_probe(attempt) end
  run.turn = call('INCR', PREFIX .. 'turn')
  for queue in pairs(run.lanes) do enqueue(run, queue) end

  local shown = 'run=' .. run.id .. ' stage=' .. step.stage .. (step.packet and ' packet=' .. step.packet or '')
  local grant = {run = run.id, attempt = attempt.id, worker = worker.id, shown = shown .. ' attempt=' .. attempt.id}
  local chord_index = run.chord and run.chord.seats[step.node]
  if chord_index then
    grant.chord = {id = run.chord.id, size = run.chord.size, index = chord_index, opens = not run.chord.opened}
    run.chord.opened = true
  end
  return grant
end

local function refuse(run, step, class, message, exhausted)
  await_decision(run, step, cjson.encode({errorClass = class, message = message, final = true, exhausted = exhausted}))
  park(run)
  wake_a_worker(run)
end

local function next_to_admit(scope, queues)
  local best
  for queue in pairs(queues) do
    local head = call('ZRANGE', scope_key(scope, 'lane:' .. queue), 0, 0, 'WITHSCORES')
    if not head[1] then
      queues[queue] = nil
      call('SREM', scope_key(scope, 'lanes'), queue)
    elseif not best or tonumber(head[2]) < best.score then
      best = {queue = queue, run = head[1], score = tonumber(head[2])}
    end
  end
  return best
end

local function head_step(run, queue) return get_step(run, call('ZRANGE', run_key(run, 'ready:' .. queue), 0, 0)[1]) end

-- Fail the queue's first step if waiting cannot help it.
local function give_up(run, queue, limit)
  local cause = suspension_on_all(run.scope, (capabilities_of(queue)))
  if not cause and limit and NOW - math.max(limit.since, head_step(run, queue).readyAt) > GIVE_UP_MS then
    local words = accounts.seen_by(run.tenant, limit).message
    cause = {class = limit.errorClass, message = accounts.subject(limit) .. ' was limited for 24 hours. ' .. words}
  end
  if cause then refuse(run, head_step(run, queue), cause.class, cause.message) end
  return cause
end

local function try_to_reserve(run, queue, slot, grants)
  local at_limit = run.maxParallel and call('SCARD', run_key(run, 'held')) >= run.maxParallel
  if at_limit then return park(run) end
  local step = head_step(run, queue)
  if step.stage == 'item' and open_items(run) >= math.min(run.maxParallel or math.huge, calls_in_flight(run) + IDLE_ITEMS) then
    return park(run)
  end
  if lack_of_room_for(run, step) then
    -- No move of its own tells it when there is room, so it is looked at again.
    call('ZADD', scope_key(run.scope, 'undecided'), 'NX', NOW + 1000, run.id .. ' ')
    return park(run)
  end
  local objection, exhausted = check_budgets(run, step, slot)
  -- A refusal halts the batch, and an evaluation must first grade the items that are open.
  if objection and step.stage == 'item' and open_items(run) > 0 then objection = 'wait' end
  if objection == 'wait' then
    if run.batch then call('SADD', run_key(batch_of(run), 'stalled'), run.id) end
    park(run)
  elseif objection then
    refuse(run, step, exhausted and 'budget_exceeded' or 'budget_unmeasurable', objection, exhausted)
  else
    grants[#grants + 1] = reserve(run, step, slot, string.sub(redis.sha1hex(args.seed .. #grants), 1, 20))
  end
end

local function end_run(run, status, failure, message)
  for _, id in ipairs(call('SMEMBERS', run_key(run, 'held'))) do
    local attempt = get_attempt(run, id)
    local step = attempt and get_step(run, attempt.step)
    if step then
      stop_attempts(run, step, 'cancelled', 'cancelled', failure and failure.message)
      if step.state == 'running' then move(run, step, 'ready') end
    end
  end
  park(run)
  save(run).status, run.failure, run.finishedAt, run.blocked, run.person = status, failure, NOW, nil, nil
  list_under(run, status)
  waits.list_for_person(run)
  if not (run.batch or failure and failure.resumable) then call('ZADD', PREFIX .. 'expiring', NOW, run.id) end
  call('ZREM', PREFIX .. 'deadlines', run.id)
  call('ZREM', scope_key(run.scope, 'undecided'), run.id .. ' ')
  emit(run, 'ended', message)
  queue_webhook(run)
  deliveries.run_ended(run)
  call('XADD', run_key(run, 'signal'), 'MAXLEN', 1, '*', 'status', status)
  if run.batch then item_ended(run) end
  for _, id in ipairs(call('SMEMBERS', run_key(run, 'open-items'))) do
    end_run(get_run(id), 'cancelled', {code = 'cancelled', message = 'Its batch was stopped.', resumable = true}, message)
  end
end

local function miss_deadline(run)
  local message = string.format('The run passed its deadline of %g s.', run.deadlineMs / 1000)
  end_run(run, 'failed', run.halt or {code = 'deadline_exceeded', message = message, resumable = true}, message)
end

local function admit(scope)
  local grants, queues = {}, {}
  for _, queue in ipairs(call('SMEMBERS', scope_key(scope, 'lanes'))) do queues[queue] = true end
  for _ = 1, MOVES_PER_SCRIPT do
    local first = next_to_admit(scope, queues)
    if not first then break end
    local run = get_run(first.run)
    local slot, limit = slot_for_queue(scope, first.queue, head_step(run, first.queue))
    if run.deadline and NOW >= run.deadline then
      miss_deadline(run)
    elseif slot then
      try_to_reserve(run, first.queue, slot, grants)
    elseif not give_up(run, first.queue, limit) then
      queues[first.queue] = nil
    end
  end
  return grants
end
