-- Instructions. `run.toldTo` has the packet of each, or '' where it is for all. An attempt has `heard` the first so many.

function told.count(run) return #(run.toldTo or {}) end

function told.all(run)
  local instructions = {}
  for number = 1, told.count(run) do instructions[number] = call('HGET', run_key(run, 'told'), number) or nil end
  return instructions
end

function told.add(run, instruction)
  save(run).toldTo = run.toldTo or {}
  table.insert(run.toldTo, cjson.decode(instruction).packetId or '')
  run.toldBytes = (run.toldBytes or 0) + #instruction
  call('HSET', run_key(run, 'told'), #run.toldTo, instruction)
end

-- Whether an instruction for the attempt's step came after its claim. Which are for it is as in `ModelStep.heeds`.
function told.is_behind(run, step, attempt)
  for number = (attempt.heard or 0) + 1, step.paid and told.count(run) or 0 do
    local packet, team = run.toldTo[number], string.match(step.node, '^member:%d+:(.*)$')
    if packet == '' or not step.packet or packet == step.packet or packet == team then return true end
  end
  return false
end

-- Gives how many calls will stop for it, and how many votes are asked for again.
function told.give(run, instruction)
  told.add(run, instruction)
  run.version = run.version + 1 -- No decision that was made without it is applied.
  local given, calls, votes = cjson.decode(instruction), 0, 0
  local words = (given.packetId and "Packet '" .. given.packetId .. "' was told: " or 'Told: ') .. string.gsub(given.text, '%s+', ' ')
  emit(run, 'told', words, {packet = given.packetId})
  for _, id in ipairs(call('SMEMBERS', run_key(run, 'paying'))) do
    local attempt = get_attempt(run, id) -- A batch also lists its items' calls.
    if attempt and attempt.status == 'running' and told.is_behind(run, get_step(run, attempt.step), attempt) then
      save(get_worker(attempt.worker)).hasNews, calls = true, calls + 1
    end
  end
  local state = cjson.decode(call('HGET', run_key(run, 'head'), 'state'))
  local prefix = 'vote:' .. state.round .. ':'
  for _, name in ipairs(state.phase == 'verify' and call('LRANGE', run_key(run, 'others'), 0, -1) or {}) do
    if string.sub(name, 1, #prefix) == prefix and get_node(run, name).settled == 'accepted' then
      local step = revive(run, name)
      local spec = spec_of(run, step.id)
      place(run, step, spec, needs_in(spec))
      run.chord, votes = nil, votes + 1 -- Its chord has counted it already.
    end
  end
  if votes > 0 then
    unpark(run)
    wake_a_worker(run)
  end
  return calls, votes
end

-- An item gets what its batch has been told since it last did.
function told.pass_on(batch, item)
  local calls, votes = 0, 0
  for number = (item.toldByBatch or 0) + 1, told.count(batch) do
    calls, votes = told.give(item, call('HGET', run_key(batch, 'told'), number))
    item.toldByBatch = number
  end
  return calls, votes
end

-- The field is renamed, and so ignored: cjson would not give the rest back as it was.
function told.drop_from_tries(step, field)
  save(step).tries = step.tries and string.gsub(step.tries, '"' .. field .. '":', '"dropped":', 1)
end

-- Makes an undecided step ready again, with no try used, if its call was stopped for an instruction or replied without it.
function told.goes_on(run, step)
  local attempt = step.resultFrom and get_attempt(run, step.resultFrom)
  local is_cut_short = attempt and (step.answered or attempt.errorClass == 'cancelled')
  if not (is_cut_short and told.is_behind(run, step, attempt)) then return false end
  step.answered = nil
  told.drop_from_tries(step, 'withheld') -- The checkpoint is now the stopped call's own.
  move(run, step, 'ready')
  emit(run, 'retry', label(step) .. ' goes on with the new instruction.', step)
  return true
end

-- For an attempt that is claimed. A reply that waits to be checked is dropped if it lacks an instruction.
function told.hear(run, step, attempt)
  local last = step.tries and step.resultFrom and get_attempt(run, step.resultFrom)
  if last and told.is_behind(run, step, last) then told.drop_from_tries(step, 'kept') end
  if run.toldTo then save(attempt).heard = told.count(run) end
end
