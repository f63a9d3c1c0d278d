-- A window on a run's nodes and attempts, with the steps that they refer to. Reads only.

local run = get_run(args.run)
if not run then return reply({}) end

local parts = {head = {}, nodes = {}, steps = {}, specs = {}, outcomes = {}, attempts = {}, told = {}}
-- A batch lists its items' calls too. Their steps go by "RUN/STEP" here.
local function copy(part, field, owner)
  local name = owner == run and field or owner.id .. '/' .. field
  parts[part][name] = call('HGET', run_key(owner, part), field) or nil
  return parts[part][name], name
end

local function listed(list)
  if list == '' then return {} end
  if not args.places then return call('LRANGE', run_key(run, list), args.first, args.last) end
  local ids = {}
  for _, place in ipairs(args.places) do ids[#ids + 1] = call('LINDEX', run_key(run, list), place) or nil end
  return ids
end

copy('head', 'run', run)
copy('head', 'state', run)
for number = 1, told.count(run) do copy('told', tostring(number), run) end
for _, part in ipairs({'nodes', 'attempts'}) do
  for _, id in ipairs(listed(args[part])) do
    local item = part == 'attempts' and call('HGET', run_key(run, 'item-calls'), id)
    local owner = item and get_run(item) or run
    local stored, name = copy(part, id, owner)
    local record = cjson.decode(stored)
    for _, of_step in ipairs({'steps', 'specs', 'outcomes'}) do copy(of_step, record.step, owner) end
    if item then
      record.step, record.run = item .. '/' .. record.step, item
      parts.attempts[name] = cjson.encode(record)
    end
  end
end
local notices = args.nodes == 'others' and call('ZRANGE', run_key(run, 'notices'), 0, -1) or {}
return reply({parts = parts, notices = notices, marks = args.marks and marks.all(run)})
