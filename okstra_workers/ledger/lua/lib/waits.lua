-- What runs wait for: the list of those that need a person, and why ready steps are not admitted.
-- A wait is as `Wait` in records.py.

-- A delivery is listed by the run that holds it. Unlike other lists, these have a batch's items.
function waits.list_for_person(run)
  local delivery = run.delivery == run.id and deliveries.of(run)
  local is_waiting = run.person or delivery and deliveries.standing(delivery).needsApproval
  for _, key in ipairs({index_key('person'), index_key('person:' .. run.tenant)}) do
    if is_waiting then call('ZADD', key, run.submittedAt, run.id) else call('ZREM', key, run.id) end
  end
end

-- Format 1 had no such list.
for _, id in ipairs(args.isUpgrade and call('ZRANGE', index_key('status:open'), 0, -1) or {}) do
  waits.list_for_person(get_run(id))
end

-- What is awaited, unless a live worker with the capability takes steps.
function waits.for_worker(scope, cap)
  local out, suspended
  for _, id in ipairs(call('HKEYS', scope_key(scope, 'offers:' .. cap))) do
    if tonumber(call('ZSCORE', PREFIX .. 'pulses', id)) > NOW then
      local worker = get_worker(id)
      if not (worker.out or worker.benches[cap]) then return nil end
      if worker.out then out = out or worker else suspended = suspended or worker end
    end
  end
  local fault = out and 'a worker, since ' .. out.name .. ' is out. ' .. out.out
  if suspended then
    fault = string.format("a worker that can use model '%s', which is out of use on %s (%s)",
      suspended.modelNames[cap] or cap, suspended.name, suspended.benches[cap].class)
  end
  return {cap = cap, fault = fault}
end

-- Above its limit, Redis refuses every claim.
function waits.overfull()
  local lack = lack_of_room('', {fullAt = 1})
  if lack then lack.level = 1 end
  return lack
end

-- An embedded run's worker leaves at a long pause, and the run must still say why it stopped.
function waits.pause_behind(queue)
  local cap, fallback = capabilities_of(queue)
  local limit = accounts.pause_of_last_offer(cap)
  if not limit or fallback == '' then return limit end
  local spare = accounts.pause_of_last_offer(fallback)
  return spare and (spare.ends < limit.ends and spare or limit)
end

-- What keeps every run's steps in the queue from starting, even once other calls end. `tenant` is the reader's.
function waits.on_queue(scope, queue, tenant)
  local cap = capabilities_of(queue)
  local _, limit = slot_for_queue(scope, queue)
  if limit then return {{cap = cap, limit = accounts.seen_by(tenant, limit)}} end
  local wait = waits.for_worker(scope, cap)
  local behind = wait and not wait.fault and waits.pause_behind(queue)
  return {wait, behind and {cap = cap, limit = accounts.seen_by(tenant, behind)} or nil}
end

-- For a queue that nothing else holds: nil if it has a free slot.
function waits.for_slot(scope, queue)
  if slot_for_queue(scope, queue) then return nil end
  local cap, fallback = capabilities_of(queue)
  local _, limit = free_slot(scope, cap)
  local serving, full = limit and fallback or cap, nil
  for _, account in ipairs(call('HKEYS', scope_key(scope, 'accounts:' .. serving))) do
    if not has_room(account) then
      full = account
    elseif not accounts.pauses_of(account, serving) then
      full = nil -- More workers would help.
      break
    end
  end
  if not full then return {cap = cap, turn = 'slot', fault = 'a free slot, since every worker that could do the work is busy'} end
  local most = call('ZRANGE', account_key(full, 'caps'), 0, 0, 'WITHSCORES')[2]
  return {cap = cap, turn = 'limit', fault = string.format("a call to end, since account '%s' is at its max_parallel of %d", full, most)}
end

-- What holds back this run alone, until its own calls or its batch's end.
function waits.for_own_calls(run, queue)
  local batch, step = batch_of(run), head_step(run, queue)
  local function held(words, ...) return {cap = capabilities_of(queue), turn = 'limit', fault = string.format(words, ...)} end
  local begun = step.stage == 'item' and open_items(run) or call('SCARD', run_key(run, 'held'))
  local full = run.maxParallel and begun >= run.maxParallel and run
    or step.paid and batch and batch.maxParallel and calls_in_flight(batch) >= batch.maxParallel and batch
  if full then return held('a call to end, since the job has a maxParallel of %d', full.maxParallel) end
  if not run.parked then return nil end
  if step.stage == 'item' then return held('the items that have begun to move on') end
  return held('a call to end, since the budget may not cover one more beside it')
end
