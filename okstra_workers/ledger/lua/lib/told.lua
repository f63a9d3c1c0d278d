-- Instructions. `run.toldTo` has the packet of each, or '' where it is for all. An attempt has `heard` the first so many.

local told = {}

function told.all(run)
  local instructions = {}
  for number = 1, #(run.toldTo or {}) do instructions[number] = call('HGET', run_key(run, 'told'), number) end
  return instructions
end

function told.add(run, instruction)
  save(run).toldTo = run.toldTo or {}
  table.insert(run.toldTo, cjson.decode(instruction).packetId or '')
  run.toldBytes = (run.toldBytes or 0) + #instruction
  call('HSET', run_key(run, 'told'), #run.toldTo, instruction)
end

-- Whether the step has an instruction beyond the first `heard`. A verifier has them all.
function told.is_behind(run, step, heard)
  for number = (heard or 0) + 1, step.paid and run.toldTo and #run.toldTo or 0 do
    local packet = run.toldTo[number]
    if packet == '' or packet == step.packet or step.stage == 'verify' then return true end
  end
  return false
end
