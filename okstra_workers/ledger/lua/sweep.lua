-- Do what time has made due, and list what is left undecided. Any worker may run this at any moment.

local BATCH = 200
local DECIDER_GRACE_MS = 2000

local function due(key, time) return call('ZRANGE', key, '-inf', time or NOW, 'BYSCORE', 'LIMIT', 0, BATCH) end
local function split_member(member) return string.match(member, '^(%S+) (.*)$') end

local clock = stamp_clock(args.leaseMs)
-- A worker with a longer lease than the sweeper's is owed its own.
local function in_grace_period(worker) return worker and clock.resumed and NOW < clock.resumed + worker.leaseMs end

local dead = {}
if NOW >= clock.truce then
  for _, id in ipairs(due(PREFIX .. 'pulses')) do
    if not in_grace_period(get_worker(id)) then
      remove_worker(get_worker(id))
      dead[#dead + 1] = id
    end
  end
end
for _, id in ipairs(due(PREFIX .. 'leases')) do
  local attempt = get_attempt(get_run(call('HGET', PREFIX .. 'held', id)), id)
  -- A reservation has paid for nothing, so it gets no grace period.
  if attempt.status == 'reserved' or (NOW >= clock.truce and not in_grace_period(get_worker(attempt.worker))) then reap(id) end
end
for _, id in ipairs(due(PREFIX .. 'deadlines')) do miss_deadline(get_run(id)) end
for _, member in ipairs(due(scope_key(args.scope, 'delayed'))) do
  local id, step_id = split_member(member)
  local run = get_run(id)
  move(run, get_step(run, step_id), 'ready')
end

local grants = admit(args.scope)
local undecided, key = {}, scope_key(args.scope, 'undecided')
for index, member in ipairs(args.decides and due(key) or {}) do
  call('ZADD', key, NOW + DECIDER_GRACE_MS, member)
  undecided[index] = {split_member(member)}
end
return reply({grants = grants, undecided = undecided, dead = dead, now = NOW})
