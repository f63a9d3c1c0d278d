-- A window on a run's nodes and attempts, with the steps that they refer to. Reads only.

local run = get_run(args.run)
if not run then return reply({}) end

local parts = {head = {}, nodes = {}, steps = {}, specs = {}, outcomes = {}, attempts = {}}
local function copy(part, field)
  parts[part][field] = call('HGET', run_key(run, part), field) or nil
  return parts[part][field]
end

copy('head', 'run')
copy('head', 'state')
for _, part in ipairs({'nodes', 'attempts'}) do
  for _, id in ipairs(args[part] ~= '' and call('LRANGE', run_key(run, args[part]), args.first, args.last) or {}) do
    local step = cjson.decode(copy(part, id)).step
    for _, of_step in ipairs({'steps', 'specs', 'outcomes'}) do copy(of_step, step) end
  end
end
return reply({parts = parts, notices = args.nodes == 'others' and call('ZRANGE', run_key(run, 'notices'), 0, -1) or {}})
