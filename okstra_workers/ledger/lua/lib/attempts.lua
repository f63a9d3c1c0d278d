-- Attempts. One is on the receipt from its claim, and holds its slot until its process is known to be gone.

local TOKEN_COUNTS = {'inputTokens', 'cachedInputTokens', 'cacheWriteTokens', 'outputTokens'}

local function budget_tokens(usage) return usage.inputTokens + usage.cacheWriteTokens + usage.outputTokens end

local function add_usage(run, node, usage, sign)
  if not usage then return end
  local total = run.usage
  for _, name in ipairs(TOKEN_COUNTS) do total[name] = total[name] + sign * usage[name] end
  if usage.costUsd then
    total.costUsd = (total.costUsd or 0) + sign * usage.costUsd
    if node then node.cost = (node.cost or 0) + sign * usage.costUsd end
  end
  if usage.complete then run.measured = run.measured + sign end
  if lacks_price(usage) then total.unpriced = true end -- A complete usage is a call's last, so this never goes back.
  if run.batch then add_usage(save(batch_of(run)), nil, usage, sign) end
end

local function set_usage(run, attempt, usage)
  if not usage then return end
  local step = get_step(run, attempt.step)
  local node = save(get_node(run, step.rivalOf or step.node))
  add_usage(run, node, attempt.usage, -1)
  add_usage(save(run), node, usage, 1)
  local more = (usage.costUsd or 0) - (attempt.usage and attempt.usage.costUsd or 0)
  if run.token and more ~= 0 then charge_token(run.token, more) end
  save(attempt).usage = usage
end

-- A heartbeat and a checkpoint may overtake each other, and usage only grows.
local function raise_usage(run, attempt, usage)
  local function size(of) return budget_tokens(of) + of.cachedInputTokens end
  local had = attempt.usage
  if usage and had and (size(usage) < size(had) or size(usage) == size(had) and (usage.costUsd or 0) < (had.costUsd or 0)) then return end
  set_usage(run, attempt, usage)
end

local function hold_slot(run, attempt, expires)
  call('ZADD', PREFIX .. 'leases', expires, attempt.id)
  if attempt.held then return end
  save(attempt).held = true
  call('HSET', PREFIX .. 'held', attempt.id, run.id)
  call('SADD', run_key(run, 'held'), attempt.id)
  call('SADD', worker_held(attempt.worker), attempt.id)
  if attempt.paid then
    call('SADD', run_key(run, 'paying'), attempt.id)
    if run.batch then
      call('SADD', run_key(batch_of(run), 'paying'), attempt.id)
      unpark(batch_of(run))
    end
    call('SADD', account_key(attempt.account, 'held'), attempt.id)
  end
  refresh_slots(get_worker(attempt.worker))
end

local function release_slot(run, attempt)
  if not attempt.held then return end
  save(attempt).held = nil
  call('ZREM', PREFIX .. 'leases', attempt.id)
  call('HDEL', PREFIX .. 'held', attempt.id)
  call('SREM', run_key(run, 'held'), attempt.id)
  call('SREM', worker_held(attempt.worker), attempt.id)
  if attempt.paid then
    call('SREM', run_key(run, 'paying'), attempt.id)
    if run.batch then
      call('SREM', run_key(batch_of(run), 'paying'), attempt.id)
      unpark_batch(batch_of(run))
    end
    call('SREM', account_key(attempt.account, 'held'), attempt.id)
    accounts.end_probe(attempt)
  end
  local worker = get_worker(attempt.worker)
  if worker then refresh_slots(worker) end
  unpark(run)
end

local function label(step) return step.mode == 'first' and step.title or step.title .. ' (' .. step.mode .. ')' end

-- Put a call on the receipt, or with -1 take off one that turned out not to be made.
local function list_call(run, attempt, sign)
  for _, owner in ipairs({run, batch_of(run)}) do
    save(owner).calls = owner.calls + sign
    local key = run_key(owner, 'calls')
    if sign > 0 then call('RPUSH', key, attempt.id) else call('LREM', key, -1, attempt.id) end
  end
  if run.batch then call('HSET', run_key(batch_of(run), 'item-calls'), attempt.id, run.id) end
end

local function open_attempt(run, step, attempt, at)
  save(run).attempts = run.attempts + 1
  if attempt.paid then list_call(run, attempt, 1) else call('RPUSH', run_key(run, 'chores'), attempt.id) end
  save(attempt).status, attempt.startedAt, attempt.rank = 'running', at, run.attempts
  save(step).started = true
  step.open[attempt.id] = true
  local who = attempt.paid and " with '" .. attempt.model .. "'" or ''
  emit(run, 'attempt_started', label(step) .. ' started on ' .. attempt.workerName .. who .. '.', step, attempt)
end

local function close_attempt(run, step, attempt, status, class, message)
  local is_for_news = class == 'cancelled' and attempt.reported and told.is_behind(run, step, attempt)
  if is_for_news then message = 'It was stopped to hear an instruction.' end
  save(attempt).status, attempt.errorClass, attempt.message, attempt.finishedAt = status, class, message, NOW
  save(step).open[attempt.id] = nil
  local worker = attempt.held and not attempt.reported and get_worker(attempt.worker)
  if worker then save(worker).hasNews = true end
  if worker and attempt.paid and class == 'cancelled' then step.stopping = attempt.id end
  local called = attempt.paid and not attempt.uncalled
  if called then
    count_attempt(attempt)
    if not attempt.reported then count_usage(run, attempt) end
  end
  local cause = class and class ~= status and ': ' .. class or ''
  local words = message and ' ' .. string.gsub(message, '%s+', ' ') or ''
  local verb = status == 'completed' and (called and 'replied' or 'ran') or status == 'failed' and 'failed' or 'was ' .. status
  if is_for_news then verb, words = 'was stopped to hear an instruction', '' end
  emit(run, 'attempt_finished', label(step) .. ' ' .. verb .. cause .. '.' .. words, step, attempt)
end

local function cancel_reservation(run, attempt)
  local step = get_step(run, attempt.step)
  release_slot(run, attempt)
  delete(attempt)
  if step.holder == attempt.id then move(run, step, 'ready') end
end

-- Its worker learns of this from its next heartbeat, and still reports what the call used.
local function stop_attempts(run, step, status, class, message)
  local holder = step.holder and get_attempt(run, step.holder)
  if holder and holder.status == 'reserved' then cancel_reservation(run, holder) end
  for id in pairs(step.open) do close_attempt(run, step, get_attempt(run, id), status, class, message) end
end

-- End an attempt from outside, and let the rules retry its step.
local function interrupt(run, attempt, status, class, message)
  local step = get_step(run, attempt.step)
  close_attempt(run, step, attempt, status, class, message)
  if step.holder == attempt.id then
    await_decision(run, step, cjson.encode({errorClass = class, message = message}), attempt.id)
  end
end

local function reap(attempt_id)
  local run = get_run(call('HGET', PREFIX .. 'held', attempt_id))
  local attempt = get_attempt(run, attempt_id)
  if attempt.status == 'reserved' then
    local worker = get_worker(attempt.worker)
    if worker then save(worker).doubted = true end
    cancel_reservation(run, attempt)
  else
    release_slot(run, attempt)
    if attempt.status == 'running' then
      interrupt(run, attempt, 'failed', 'worker_lost', 'Worker ' .. attempt.workerName .. ' stopped reporting.')
    end
  end
  note_if_quiet(run)
end

local UNFINISHED = {ready = true, delayed = true, running = true}

local function wants_result(step, seal)
  return step.seal == seal and (UNFINISHED[step.state] or (step.state == 'undecided' and not step.answered))
end

local AWAITED_MS = 5000

local function awaited_key(run, step_id) return PREFIX .. 'awaited:' .. run.id .. ':' .. step_id end

-- Whether some worker has a call or a result for the step, so that no other may begin.
local function is_awaited(run, step_id)
  local left = call('PTTL', awaited_key(run, step_id))
  if left > AWAITED_MS then call('PEXPIRE', awaited_key(run, step_id), AWAITED_MS) end -- The clock was set back.
  return left >= 0
end

-- After a failover, a ticket's step is missing or not yet released until the results before it are replayed.
-- It can then come back between two reports of its call, so nobody may claim it meanwhile.
local function find_or_await_step(run, ticket)
  local step = run and get_step(run, ticket.step)
  if step and step.seal then return step end
  if run and not run.finishedAt then call('SET', awaited_key(run, ticket.step), 1, 'PX', AWAITED_MS) end
end

-- A failover can lose a claim. The ticket that the worker kept puts the attempt back on the receipt.
local function restore_attempt(run, step, ticket)
  local attempt = get_attempt(run, ticket.attempt)
  if not attempt then
    call('DEL', awaited_key(run, step.id))
    attempt = create(run_key(run, 'attempts'), ticket.attempt, {
      id = ticket.attempt, step = step.id, worker = ticket.worker, workerName = ticket.workerName,
      cap = ticket.cap, model = ticket.model, account = ticket.account, paid = step.paid, status = 'reserved',
    })
  end
  if attempt.status == 'reserved' then
    open_attempt(run, step, attempt, ticket.startedAt)
    attempt.heard = run.toldTo and math.min(ticket.heard, told.count(run))
  end
  return attempt
end

local function remove_worker(worker)
  withdraw_offers(worker)
  for _, id in ipairs(call('SMEMBERS', worker_held(worker.id))) do reap(id) end
  for account in pairs(worker.caps) do call('ZREM', account_key(account, 'caps'), worker.id) end
  call('ZREM', PREFIX .. 'pulses', worker.id)
  delete(worker)
end

-- Keeps the timers true when Redis's clock is set. A worker says what time it is at the latest, by its own count.
-- After a gap the silence may have been Redis's own, so every worker gets a grace period of one lease.
-- A script that only starts a timer gives no `lease_ms`.
local function stamp_clock(lease_ms)
  local LEAST_BACK_MS, LEAST_FORWARD_MS = 100, 30000
  local clock = load(PREFIX .. 'clock', 'clock')
  if not (clock or lease_ms) then return end
  clock = clock or create(PREFIX .. 'clock', 'clock', {at = NOW, truce = 0})
  local gap = NOW - clock.at
  local jump = gap < 0 and gap or math.min(gap, NOW - (args.latest or NOW))
  if gap >= -LEAST_BACK_MS and jump < LEAST_FORWARD_MS then jump = nil end

  local function shift(record, ...)
    for _, name in ipairs(record and {...} or {}) do
      if record[name] then save(record)[name] = record[name] + jump end
    end
  end
  local function shift_all(key)
    local members = call('ZRANGE', key, 0, -1)
    for _, member in ipairs(members) do call('ZINCRBY', key, jump, member) end
    return ipairs(members)
  end
  if jump then
    shift(clock, 'at', 'truce', 'resumed')
    local scopes = {[''] = true}
    for _, id in ipairs(call('ZRANGE', index_key('status:open'), 0, -1)) do scopes[get_run(id).scope] = true end
    for _, id in shift_all(PREFIX .. 'pulses') do
      local worker = get_worker(id)
      scopes[worker.scope] = true
      for cap, suspension in pairs(worker.benches) do
        suspension.ends = suspension.ends and suspension.ends + jump
        call('ZINCRBY', scope_key(save(worker).scope, 'bench:' .. cap), jump, id)
      end
    end
    for _, id in shift_all(PREFIX .. 'leases') do
      shift(get_attempt(get_run(call('HGET', PREFIX .. 'held', id)), id), 'startedAt', 'progressAt')
    end
    for _, id in shift_all(PREFIX .. 'deadlines') do shift(get_run(id), 'deadline') end
    accounts.shift_times(shift)
    shift_all(PREFIX .. 'uploads')
    for scope in pairs(scopes) do
      shift_all(scope_key(scope, 'delayed'))
      shift_all(scope_key(scope, 'undecided'))
      for _, member in shift_all(scope_key(scope, 'webhooks')) do
        local run_id, id = string.match(member, '^(%S+) (%S+)$')
        shift(load(run_key({id = run_id}, 'webhooks'), id), 'nextTryAt')
      end
    end
    -- Leases that were renewed since the jump have been shifted too, so the next stamp must find a gap.
    clock.jumped = true
  end
  if not lease_ms then return end
  if clock.jumped or gap > lease_ms / 2 then
    clock.truce, clock.resumed, clock.jumped = math.max(clock.truce, NOW + lease_ms), NOW, nil
  end
  save(clock).at = NOW
  return clock
end
