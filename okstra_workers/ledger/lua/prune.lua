-- Remove an ended run in three stages, each safe to repeat.
--   close   no resume, result or heartbeat changes it any more, so its spend can be summed up
--   hide    it leaves every list, and readers no longer find it
--   clear   a bounded share of its items, references and keys goes; called until nothing is left

local MOST, COST_OF_A_RUN = 500, 25
local OWN_KEYS = {
  'nodes', 'steps', 'specs', 'inputs', 'results', 'outcomes', 'waiters', 'attempts', 'packets', 'calls', 'others',
  'chores', 'held', 'paying', 'open-items', 'items', 'stalled', 'item-calls', 'events', 'signal', 'notices',
  'webhooks', 'chords', 'checkpoints', 'told', 'remains', 'together', 'open-deliveries', 'called-off', 'transcripts', 'marks',
}
local pruning = PREFIX .. 'pruning'

local function own_workers(run)
  local found = {}
  for _, id in ipairs(run.scope ~= '' and call('HKEYS', PREFIX .. 'workers') or {}) do
    if get_worker(id).scope == run.scope then found[#found + 1] = get_worker(id) end
  end
  return found
end

local function is_busy(run)
  for _, id in ipairs(call('HVALS', PREFIX .. 'held')) do
    if id == run.id or (string.sub(id, 1, #run.id) == run.id and get_run(id).batch == run.id) then return true end
  end
  for _, worker in ipairs(own_workers(run)) do
    if tonumber(call('ZSCORE', PREFIX .. 'pulses', worker.id) or 0) > NOW then return true end
  end
  return false
end

local function forget_chords(run)
  local chords = call('HGETALL', run_key(run, 'chords'))
  for index = 1, #chords, 2 do
    local group, task = 'celery-taskset-meta-' .. chords[index], 'celery-task-meta-' .. chords[index]
    call('DEL', group, group .. '.c', group .. '.d', group .. '.j', group .. '.t', group .. '.s', task .. '.adjudicate')
    for member = 0, chords[index + 1] - 1 do call('DEL', task .. '.' .. member) end
  end
  if not run.imported then call('DEL', 'celery-task-meta-' .. run.id) end
end

-- Whatever would lead a worker to the run goes together with its head.
local function withdraw(run)
  add_to_share('stored-here', run.tenant, -(run.weight or 0))
  local function unqueue(queue, hash)
    for _, id in ipairs(call('HKEYS', run_key(run, hash))) do call('ZREM', scope_key(run.scope, queue), run.id .. ' ' .. id) end
  end
  for _, state in ipairs({'delayed', 'undecided'}) do
    if (run.count[state] or 0) > 0 then unqueue(state, 'steps') end
  end
  unqueue('webhooks', 'webhooks')
  call('ZREM', scope_key(run.scope, 'undecided'), run.id .. ' ')
  call('LREM', scope_key(run.scope, 'wake'), 0, run.id)
  for queue in pairs(run.lanes) do
    call('ZREM', scope_key(run.scope, 'lane:' .. queue), run.id)
    call('UNLINK', run_key(run, 'ready:' .. queue))
  end
  local delivery = deliveries.get(run.id)
  if delivery then
    deliveries.list(delivery, nil)
    delete(delivery)
  end
  forget_chords(run)
  call('RENAME', run_key(run, 'head'), run_key(run, 'remains'))
end

-- A revision that stays can still be pushed to the open request, whose record this run holds.
local function holds_for_another(run)
  local delivery = run.delivery == run.id and deliveries.of(run)
  local state = delivery and deliveries.standing(delivery).state
  for _, other in ipairs((state == 'open' or state == 'green') and deliveries.sharers(delivery) or {}) do
    if not other.finishedAt or other.finishedAt > args.before then return true end
  end
  return false
end

local stages = {}

function stages.close(run)
  if not run then return {state = call('ZSCORE', pruning, args.run) and 'hidden' or 'kept'} end
  if not run.pruning then
    if run.batch or not run.finishedAt or run.finishedAt > args.before then return {state = 'kept'} end
    if is_busy(run) then return {state = 'busy'} end
    if deliveries.need(run, 'records') or holds_for_another(run) then return {state = 'delivering'} end
    if not args.dryRun then
      save(run).pruning, run.version = true, run.version + 1
      call('ZADD', pruning, NOW, run.id)
    end
  end
  return {state = 'closed'}
end

function stages.hide(run)
  if not (run and run.pruning) then return {} end
  for _, worker in ipairs(own_workers(run)) do remove_worker(worker) end
  for _, name in ipairs(args.indexes) do call('ZREM', index_key(name), run.id) end
  for _, key in ipairs({PREFIX .. 'runs', PREFIX .. 'expiring', index_key('status:' .. run.shelf), index_key('tenant:' .. run.tenant)}) do
    call('ZREM', key, run.id)
  end
  if run.idempotencyKey then call('DEL', PREFIX .. 'idempotency:' .. run.idempotencyKey) end
  if run.scope ~= '' then call('DEL', scope_key(run.scope, 'lanes')) end
  withdraw(run)
  return {}
end

function stages.clear(run)
  if run or not call('ZSCORE', pruning, args.run) then return {more = false} end
  local items, room = run_key({id = args.run}, 'items'), MOST
  local tenant = load(run_key({id = args.run}, 'remains'), 'run').tenant
  while room > 0 do
    local item = call('LINDEX', items, -1)
    local one = {id = item or args.run}
    if item and get_run(item) then withdraw(get_run(item)) end
    for _, kind in ipairs({'bulk', 'saved-bulk', 'texts', 'saved-texts'}) do
      room = room - drop_references(run_key(one, kind), tenant, room)
    end
    if room == 0 then break end
    for _, name in ipairs(OWN_KEYS) do call('UNLINK', run_key(one, name)) end
    if not item then
      call('ZREM', pruning, args.run)
      return {more = false}
    end
    call('RPOP', items)
    room = room - COST_OF_A_RUN
  end
  return {more = true}
end

return reply(stages[args.stage](get_run(args.run)))
