-- Steps and the backlog.
--
-- blocked -> ready -> running -> undecided -> accepted | refused | failed
--              ^--- delayed <------'          any of them -> superseded

local PRIORITY_BAND = 1e13
local CHORD_GRACE_MS = 2000
local PAGE_STEPS = 100 -- as in rules/pages.py. A run with more packets or items is large

local told = {} -- filled in by told.lua, which builds on all the rest

local function is_open(run) return not run.finishedAt and not run.halt end

local function is_quiet(run)
  local count = run.count
  local queued = run.halt and 0 or (count.ready or 0) + (count.delayed or 0) + (run.unmade and 1 or 0)
  return not (run.finishedAt or run.person or run.unchecked) and queued + (count.running or 0) + (count.undecided or 0) + (count.delegated or 0) == 0
end

local function wants_a_page(run) return run.unmade and is_open(run) and (run.count.ready or 0) < PAGE_STEPS / 2 end

local function enqueue(run, queue)
  call('ZADD', scope_key(run.scope, 'lane:' .. queue), run.priority * PRIORITY_BAND + run.turn, run.id)
  call('SADD', scope_key(run.scope, 'lanes'), queue)
end

-- Take the run out of admission until one of its own steps moves.
local function park(run)
  if run.parked then return end
  for queue in pairs(run.lanes) do call('ZREM', scope_key(run.scope, 'lane:' .. queue), run.id) end
  save(run).parked = true
end

local function unpark(run)
  if not run.parked or not is_open(run) then return end
  save(run).parked = nil
  for queue in pairs(run.lanes) do enqueue(run, queue) end
end

local function leave_state(run, step)
  run.count[step.state] = run.count[step.state] - 1
  if step.state == 'ready' then
    call('ZREM', run_key(run, 'ready:' .. step.lane), step.id)
    run.lanes[step.lane] = run.lanes[step.lane] - 1
    if run.lanes[step.lane] == 0 then
      run.lanes[step.lane] = nil
      call('ZREM', scope_key(run.scope, 'lane:' .. step.lane), run.id)
    end
  elseif step.state == 'delayed' or step.state == 'undecided' then
    call('ZREM', scope_key(run.scope, step.state), run.id .. ' ' .. step.id)
  end
end

-- One letter for how a packet stands, so that a large run's can be counted and sorted in one short read:
-- completed, failed, waiting for its first start, an item ready to go again, or `?` for a reader to work out.
local marks = {}

function marks.is_new(node, step) return node.generation == 1 and not step.started end

function marks.of(node, step)
  if step.state == 'accepted' then return 'c' end
  if step.state == 'failed' and step.started then return 'f' end
  if marks.is_new(node, step) and (step.state == 'ready' or step.state == 'blocked') then return 'w' end
  return step.stage == 'item' and step.state == 'ready' and 'r' or '?'
end

function marks.keep(run, step)
  local node = (run.unmade or run.packets.total > PAGE_STEPS) and get_node(run, step.node)
  if node and node.packet and node.step == step.id then
    call('SETRANGE', run_key(run, 'marks'), node.rank - 1, marks.of(node, step))
  end
end

-- In the packets' order. A small run keeps none, nor did format 1, so theirs come from the records.
function marks.all(run)
  local kept = string.gsub(call('GET', run_key(run, 'marks')) or '', '%z', '')
  if #kept == call('LLEN', run_key(run, 'packets')) then return kept end
  local found = {}
  for place, name in ipairs(call('LRANGE', run_key(run, 'packets'), 0, -1)) do
    local node = get_node(run, name)
    found[place] = marks.of(node, get_step(run, node.step))
  end
  return table.concat(found)
end

local function move(run, step, state, due)
  save(run)
  if save(step).state then leave_state(run, step) end
  step.state, step.holder = state, nil
  run.count[state] = (run.count[state] or 0) + 1
  marks.keep(run, step)
  if state == 'ready' then
    step.readyAt = step.readyAt or NOW
    call('ZADD', run_key(run, 'ready:' .. step.lane), step.rank, step.id)
    run.lanes[step.lane] = (run.lanes[step.lane] or 0) + 1
    if run.lanes[step.lane] == 1 and not run.parked then enqueue(run, step.lane) end
  elseif state == 'delayed' or state == 'undecided' then
    call('ZADD', scope_key(run.scope, state), due or NOW, run.id .. ' ' .. step.id)
  end
end

-- Hand a result to the rules. `version` lets `advance` tell a decision on an older result.
local function await_decision(run, step, result, attempt_id, due)
  call('HSET', run_key(run, 'results'), step.id, result)
  move(run, step, 'undecided', due)
  step.version, step.resultFrom = step.version + 1, attempt_id
end

-- Whether the caller should now decide the run, or make more of its steps. After a chord, its callback does.
local function note_if_quiet(run)
  if not (is_quiet(run) or wants_a_page(run)) then return false end
  local by_chord = run.chord and not run.halt
  call('ZADD', scope_key(run.scope, 'undecided'), 'NX', NOW + (by_chord and CHORD_GRACE_MS or 0), run.id .. ' ')
  return not by_chord
end

local function wake_a_worker(run)
  local key = scope_key(run.scope, 'wake')
  call('LPUSH', key, run.id)
  -- Only a short cut: the sweeper finds whatever drops out of it.
  call('LTRIM', key, 0, 999)
  call('EXPIRE', key, 60)
end

local function set_settled(run, node, settled)
  if node.packet then
    if node.settled then run.packets[node.settled] = run.packets[node.settled] - 1 end
    if settled then run.packets[settled] = run.packets[settled] + 1 end
    -- One that was refused before its first start, as by the budget, is shown as not run.
    local unrun = settled == 'failed' and marks.is_new(node, get_step(run, node.step)) and 1 or nil
    if unrun ~= node.unrun then run.packets.unrun, node.unrun = (run.packets.unrun or 0) + (unrun or -1), unrun end
  end
  save(run)
  save(node).settled = settled
end

local function spec_of(run, step_id) return call('HGET', run_key(run, 'specs'), step_id) end
local function needs_in(spec) return cjson.decode(spec).needs or {} end

local function release(run, step, spec, needs)
  local inputs = {}
  for index, name in ipairs(needs) do
    local node = get_node(run, name)
    inputs[index] = {step = node.step, digest = node.digest}
  end
  if #inputs > 0 then call('HSET', run_key(run, 'inputs'), step.id, cjson.encode(inputs)) end
  -- A result that outlived a failover counts only for a step with the very same inputs.
  local digests = {}
  for index, input in ipairs(inputs) do digests[index] = input.digest or '' end
  step.seal = redis.sha1hex(spec .. table.concat(digests, ' '))
  move(run, step, 'ready')
end

-- A failed node releases its dependants only if it is optional.
local function has_released(node) return node.settled == 'accepted' or (node.settled and not node.blocks) end

local function place(run, step, spec, needs)
  step.waiting = 0
  for _, name in ipairs(needs) do
    local node = get_node(run, name) -- it may be on a later page
    if not (node and has_released(node)) then
      step.waiting = step.waiting + 1
      local key = run_key(run, 'waiters')
      save(load(key, name) or create(key, name, {}))[step.id] = true
    end
  end
  if step.waiting == 0 then release(run, step, spec, needs) else move(run, step, 'blocked') end
end

local function release_waiters(run, node)
  local waiters = load(run_key(run, 'waiters'), node.name)
  if not waiters then return end
  for id in pairs(waiters) do
    local step = get_step(run, id)
    if step.state == 'blocked' then
      save(step).waiting = step.waiting - 1
      if step.waiting == 0 then
        local spec = spec_of(run, id)
        release(run, step, spec, needs_in(spec))
      end
    end
  end
  delete(waiters)
end
