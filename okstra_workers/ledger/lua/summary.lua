-- A run's head, its running attempts, and what its ready steps wait for. Reads only.

local run = get_run(args.run)
if not run then return reply({}) end

local function has_live_worker(cap)
  for _, id in ipairs(call('HKEYS', scope_key(run.scope, 'offers:' .. cap))) do
    if tonumber(call('ZSCORE', PREFIX .. 'pulses', id)) > NOW then return true end
  end
  return false
end

local running, waits, moving = {}, {}, false

local function look_at(one)
  for _, id in ipairs(call('SMEMBERS', run_key(one, 'held'))) do
    local attempt = get_attempt(one, id)
    if attempt.status == 'running' then
      attempt.run = one.id
      running[#running + 1] = {attempt, spec_of(one, attempt.step)}
    end
  end
  local count = one.count
  moving = moving or (count.running or 0) + (count.undecided or 0) + (count.delayed or 0) > 0
  if one.status == 'queued' and not has_live_worker('any') then waits[#waits + 1] = {cap = 'any'} end
  for queue in pairs(is_open(one) and one.lanes or {}) do
    local cap = capabilities_of(queue)
    local _, limit = slot_for_queue(one.scope, queue)
    if limit or not has_live_worker(cap) then
      waits[#waits + 1] = {cap = cap, limit = limit}
    elseif (count.delegated or 0) == 0 then
      moving = true
    end
  end
end

look_at(run)
for _, id in ipairs(call('SMEMBERS', run_key(run, 'open-items'))) do look_at(get_run(id)) end

local texts = call('HMGET', run_key(run, 'head'), 'about', 'state')
return reply({run = run, about = texts[1], state = texts[2], running = running, waits = waits, moving = moving})
