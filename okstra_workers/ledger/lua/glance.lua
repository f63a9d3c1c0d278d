-- A run's head, its running attempts, and what its ready steps wait for. Reads only.

local run = get_run(args.run)
if not run then return reply({}) end

local function has_live_worker(cap)
  for _, id in ipairs(call('HKEYS', scope_key(run.scope, 'offers:' .. cap))) do
    if tonumber(call('ZSCORE', PREFIX .. 'pulses', id)) > NOW then return true end
  end
  return false
end

local running, waits = {}, {}
for _, id in ipairs(call('SMEMBERS', run_key(run, 'held'))) do
  local attempt = get_attempt(run, id)
  if attempt.status == 'running' then running[#running + 1] = {attempt, call('HGET', run_key(run, 'specs'), attempt.step)} end
end

local moving = (run.count.running or 0) + (run.count.undecided or 0) + (run.count.delayed or 0) > 0
if run.status == 'queued' and not has_live_worker('any') then waits[1] = {cap = 'any'} end
for lane in pairs(is_open(run) and run.lanes or {}) do
  local cap = split_lane(lane)
  local _, limit = seat_in(run.scope, lane)
  if limit or not has_live_worker(cap) then waits[#waits + 1] = {cap = cap, limit = limit} else moving = true end
end

local texts = call('HMGET', run_key(run, 'head'), 'about', 'state')
return reply({run = run, about = texts[1], state = texts[2], running = running, waits = waits, moving = moving})
