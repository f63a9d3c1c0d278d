-- One run's raw records, and its traces in shared keys, at one instant. ARGV: the prefix and the run's id.
-- It stands alone and trusts nothing, since the run may be damaged.

local prefix, id = ARGV[1], ARGV[2]
local own = prefix .. 'run:' .. id .. ':'
local found = {hashes = {}, lists = {}, unreadable = {}, indexes = {}, due = {}, queued = {}, leased = {}, items = {}}

-- A run that is being pruned goes in several scripts, and already counts as gone.
local gone = redis.call('EXISTS', own .. 'remains') == 1

local function read(command, name, ...)
  if gone then return {} end
  local answer = redis.pcall(command, own .. name, ...)
  if not answer.err then return answer end
  table.insert(found.unreadable, name)
  return {}
end

local function decoded(text)
  local ok, record = pcall(cjson.decode, text or '')
  return ok and type(record) == 'table' and record or {}
end

local function has(key, member) return type(redis.pcall('ZSCORE', key, member)) == 'string' end

for _, name in ipairs({'head', 'nodes', 'steps', 'specs', 'inputs', 'results', 'outcomes', 'attempts', 'checkpoints', 'told', 'delivery'}) do
  local flat, hash = read('HGETALL', name), {}
  for index = 1, #flat, 2 do hash[flat[index]] = flat[index + 1] end
  found.hashes[name] = hash
end
for _, name in ipairs({'held', 'paying', 'texts', 'bulk', 'saved-texts', 'saved-bulk'}) do found.lists[name] = read('SMEMBERS', name) end
for _, name in ipairs({'packets', 'calls', 'items'}) do found.lists[name] = read('LRANGE', name, 0, -1) end
local marks = read('GETRANGE', 'marks', 0, -1)
found.marks = type(marks) == 'string' and string.gsub(marks, '%z', '') or ''

for index = 3, #ARGV do
  if has(prefix .. ARGV[index], id) then table.insert(found.indexes, ARGV[index]) end
end

local run = decoded(found.hashes.head.run)
local scope = prefix .. 'scope:' .. tostring(run.scope) .. ':'
if has(scope .. 'undecided', id .. ' ') then table.insert(found.due, '') end
for step_id, text in pairs(found.hashes.steps) do
  local step = decoded(text)
  local state, queue = step.state, tostring(step.lane)
  if state == 'ready' and has(own .. 'ready:' .. queue, step_id) then
    table.insert(found.due, step_id)
    if has(scope .. 'lane:' .. queue, id) and redis.pcall('SISMEMBER', scope .. 'lanes', queue) == 1 then
      table.insert(found.queued, step_id)
    end
  elseif (state == 'delayed' or state == 'undecided') and has(scope .. state, id .. ' ' .. step_id) then
    table.insert(found.due, step_id)
  end
end
-- Whether a courier will come for its delivery. One that waits for a run, or for a person, is woken by those.
local delivery = decoded(run.delivery and redis.pcall('HGET', prefix .. 'run:' .. tostring(run.delivery) .. ':delivery', 'record'))
if delivery.queue and has(delivery.queue, delivery.member) then found.deliveryDue = true end
for _, attempt in ipairs(found.lists.held) do
  if has(prefix .. 'leases', attempt) and redis.pcall('HGET', prefix .. 'held', attempt) == id then
    table.insert(found.leased, attempt)
  end
end
for _, item_id in ipairs(found.lists.items) do
  local item = decoded(redis.pcall('HGET', prefix .. 'run:' .. item_id .. ':head', 'run'))
  found.items[item_id] = {status = item.status, calls = item.calls, measured = item.measured, usage = item.usage}
end
return cjson.encode(found)
