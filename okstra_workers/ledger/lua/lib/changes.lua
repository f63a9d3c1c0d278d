-- Applying what the rules decided.

-- The other outcomes pass the node on to another step.
local SETTLES = {accepted = true, failed = true}
local PASSED_ON = {refused = true, gated = true, planned = true, deferred = true}

local function node_for(run, spec)
  local node = get_node(run, spec.node)
  if node then return node end
  run.nodes = run.nodes + 1
  call('RPUSH', run_key(run, spec.listed and 'packets' or 'others'), spec.node)
  if spec.listed then run.packets.total = run.packets.total + 1 end
  return create(run_key(run, 'nodes'), spec.node, {name = spec.node, rank = run.nodes, generation = 0, packet = spec.listed})
end

local function reopen(run, node)
  set_settled(run, node, nil)
  node.digest, node.blocks = nil, nil
end

local function add_step(run, new)
  local node = node_for(run, new)
  local old = node.step and get_step(run, node.step)
  if old and not PASSED_ON[old.state] then
    stop_attempts(run, old, 'superseded')
    move(run, old, 'superseded')
  end
  reopen(run, node)
  node.generation = node.generation + 1
  node.step = node.name .. '#' .. node.generation
  call('HSET', run_key(run, 'specs'), node.step, new.spec)
  if new.adopts then checkpoints.adopt(run, node, new.adopts) end
  -- A repair keeps its packet's place in the queue. Spare tries go after all else.
  local rank = node.rank + (new.spare and 1e9 or 0)
  return create(run_key(run, 'steps'), node.step, {
    id = node.step, node = node.name, rank = rank, version = 0, open = {}, lane = new.lane, paid = new.paid,
    hold = new.hold, title = new.title, stage = new.stage, mode = new.mode, packet = new.packet,
    rivalOf = new.rivalOf, spare = new.spare,
  })
end

local function revive(run, name)
  local node = get_node(run, name)
  local step = get_step(run, node.step)
  reopen(run, node)
  call('HDEL', run_key(run, 'outcomes'), step.id)
  step.tries, step.readyAt, step.answered = nil, nil, nil
  return step
end

local function settle(run, step, outcome, blocks)
  stop_attempts(run, step, 'superseded')
  call('HSET', run_key(run, 'outcomes'), step.id, outcome.stored)
  move(run, step, outcome.status)
  run.hasPatch = run.hasPatch or outcome.patch and true
  local attempt = step.answered and step.resultFrom and get_attempt(run, step.resultFrom)
  if attempt and (outcome.status == 'refused' or outcome.status == 'failed') then
    save(attempt).message = outcome.message
    if outcome.errorClass then attempt.status, attempt.errorClass = 'failed', outcome.errorClass end
  end
  emit(run, outcome.status, label(step) .. outcome.told, step)
  if not SETTLES[outcome.status] then return end
  if step.rivalOf and outcome.status == 'accepted' then save(get_node(run, step.rivalOf)).hasSoundTry = true end
  local node = get_node(run, step.node)
  set_settled(run, node, outcome.status)
  node.digest, node.blocks = outcome.status == 'accepted' and outcome.text or nil, blocks
  if has_released(node) then release_waiters(run, node) end
end

local function retry(run, step, plan)
  step.tries = plan.tries
  if plan.delayMs == 0 then return move(run, step, 'ready') end
  move(run, step, 'delayed', NOW + plan.delayMs)
  emit(run, 'retry', string.format('%s will be tried again in %.1f s.', label(step), plan.delayMs / 1000), step)
end

local function open_chord(run, names)
  run.chord = nil
  if #names == 0 then return end
  run.chord = {id = run.id .. '.chord.' .. run.version, size = #names, seats = {}}
  call('HSET', run_key(run, 'chords'), run.chord.id, #names)
  for index, name in ipairs(names) do run.chord.seats[name] = index - 1 end
end

-- The rules do not know a run's id, so their remedies say ID. An item goes on through its batch.
local function fill_in_id(run, change)
  local function fill(part, ...)
    for _, name in ipairs(part and {...} or {}) do
      for _, command in ipairs(part[name] and {'`okstra%-workers resume ', '`%-%-reuse '} or {}) do
        part[name] = string.gsub(part[name], '(' .. command .. ')ID%f[ `]', '%1' .. (run.batch or run.id))
      end
    end
  end
  fill(change.outcome, 'stored', 'message', 'told')
  fill(change.halt, 'message')
  fill(change.ending and change.ending.failure, 'message')
  for index in ipairs(change.notices or {}) do fill(change.notices, index) end
  for _, event in ipairs(change.events) do fill(event, 2) end
end

-- `step` is the step that was decided, or nil when the whole run was.
local function apply(run, step, change)
  save(run).version = run.version + 1
  if step and told.goes_on(run, step) then return unpark(run) end
  fill_in_id(run, change)
  if change.terms then
    run.budget = change.terms.budget
    run.budget.usd = run.resumedUsd or run.budget.usd
    grant_default(run, change.defaultBudget)
  end
  run.unmade = change.unmade or run.unmade
  if change.page and #change.steps > 0 then
    run.unmade.page, run.unmade.steps = change.page + 1, run.unmade.steps - #change.steps
    if run.unmade.steps == 0 then run.unmade = nil end
  end
  for cap, name in pairs(change.names or {}) do run.names[cap] = name end
  if change.state then call('HSET', run_key(run, 'head'), 'state', change.state) end
  for _, event in ipairs(change.events) do emit(run, event[1], event[2]) end
  if change.halt and not run.halt then
    run.halt = change.halt
    park(run)
  end
  if change.outcome then settle(run, step, change.outcome, change.halt and true) end
  if change.retry then retry(run, step, change.retry) end
  if change.delegate then delegate(run, step) end
  add_notices(run, change.notices)

  -- Reopen every node first, so that no step is released on a result that this change supersedes.
  local opened = {}
  for _, new in ipairs(change.steps) do opened[#opened + 1] = {add_step(run, new), new.spec, new.needs} end
  for _, name in ipairs(change.revive) do
    local revived = revive(run, name)
    local spec = spec_of(run, revived.id)
    opened[#opened + 1] = {revived, spec, needs_in(spec)}
  end
  for _, each in ipairs(opened) do place(run, unpack(each)) end
  for _, preset in ipairs(change.presets) do settle(run, get_step(run, get_node(run, preset.node).step), preset) end

  if not step then
    call('ZREM', scope_key(run.scope, 'undecided'), run.id .. ' ')
    run.status, run.blocked, run.person = change.wait and 'waiting' or 'running', nil, change.wait
    waits.list_for_person(run)
    open_chord(run, change.chord)
    if change.wait then queue_webhook(run) end
  end
  if change.ending then end_run(run, change.ending.status, change.ending.failure, change.ending.message) end
  unpark(run)
end

-- All that a worker needs to run or to judge a step.
local function describe(run, step)
  local outcomes = run_key(run, 'outcomes')
  local inputs = {}
  for index, input in ipairs(cjson.decode(call('HGET', run_key(run, 'inputs'), step.id) or '[]')) do
    inputs[index] = {input.step, spec_of(run, input.step), call('HGET', outcomes, input.step)}
  end
  return {
    run = run.id, epoch = run.epoch, state = call('HGET', run_key(run, 'head'), 'state'),
    step = step.id, spec = spec_of(run, step.id), tries = step.tries, inputs = inputs, child = step.child,
    checkpoint = checkpoints.of(run, step.node), told = told.all(run),
  }
end

local function has_final_outcome(run, step) return get_node(run, step.node).settled ~= nil end
