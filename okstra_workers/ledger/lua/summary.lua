-- A run's head, its running attempts, and what its steps wait for. Reads only.

local run = get_run(args.run)
if not run then return reply({}) end

local running, waits, moving, unchecked = {}, {}, false, nil

local function note(wait)
  waits[#waits + 1] = wait
  return wait
end

-- What is awaited, unless a live worker with the capability takes steps.
local function unserved(cap)
  local out
  for _, id in ipairs(call('HKEYS', scope_key(run.scope, 'offers:' .. cap))) do
    if tonumber(call('ZSCORE', PREFIX .. 'pulses', id)) > NOW then
      if not get_worker(id).out then return nil end
      out = out or get_worker(id)
    end
  end
  return {cap = cap, fault = out and 'a worker, since ' .. out.name .. ' is out. ' .. out.out}
end

-- An embedded run's worker leaves at a long pause, and the run must still say why it stopped.
local function pause_behind(queue)
  local cap, fallback = capabilities_of(queue)
  local limit = accounts.pause_of_last_offer(cap)
  if not limit or fallback == '' then return limit end
  local spare = accounts.pause_of_last_offer(fallback)
  return spare and (spare.ends < limit.ends and spare or limit)
end

local nobody = not run.finishedAt and unserved('any') or nil
-- Above its limit, Redis refuses every claim.
local overfull = not run.finishedAt and lack_of_room(run.tenant, {fullAt = 1})
if overfull then overfull.level = 1 end

local function note_room(lack) return lack and note({cap = 'any', lack = lack}) end

local function look_at(one)
  local count, claimed = one.count, 0
  local delivery = one.unchecked and not one.finishedAt and deliveries.of(one)
  if delivery and not unchecked then unchecked = note({cap = 'any', delivery = deliveries.described(delivery)}) end
  for _, id in ipairs(call('SMEMBERS', run_key(one, 'held'))) do
    local attempt = get_attempt(one, id)
    if attempt.status == 'running' then
      attempt.run, claimed = one.id, claimed + 1
      running[#running + 1] = {attempt, spec_of(one, attempt.step)}
      if attempt.waitsFor then note({cap = attempt.cap, fault = attempt.waitsFor}) else moving = true end
    end
  end
  if (count.running or 0) > claimed or (count.delayed or 0) > 0 then moving = not note_room(overfull) or moving end
  local is_due = (count.undecided or 0) > 0 or is_quiet(one) and not one.blocked
  if nobody and (one.status == 'queued' or nobody.fault and is_due) then
    note(nobody)
    note_room(overfull) -- none can join, either
  end
  moving = moving or is_due and not nobody
  if wants_a_page(one) then note_room(overfull or lack_of_room_for(one)) end
  for queue in pairs(is_open(one) and one.lanes or {}) do
    local cap = capabilities_of(queue)
    local _, limit = slot_for_queue(one.scope, queue)
    local lack = note_room(overfull or lack_of_room_for(one, head_step(one, queue)))
    local wait = note(limit and {cap = cap, limit = accounts.seen_by(run.tenant, limit)} or unserved(cap))
    local behind = wait and not (limit or wait.fault) and pause_behind(queue)
    if behind then note({cap = cap, limit = accounts.seen_by(run.tenant, behind)}) end
    moving = moving or not (lack or wait) and (count.delegated or 0) == 0
  end
end

look_at(run)
for _, id in ipairs(call('SMEMBERS', run_key(run, 'open-items'))) do look_at(get_run(id)) end

local texts = call('HMGET', run_key(run, 'head'), 'about', 'state')
return reply({
  run = run, about = texts[1], state = texts[2], running = running, waits = waits, moving = moving,
  delivery = deliveries.described(deliveries.of(run)),
})
