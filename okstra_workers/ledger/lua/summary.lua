-- A run's head, its running attempts, and what its steps wait for. Reads only.

local run = get_run(args.run)
if not run then return reply({}) end

local running, found, moving, unchecked = {}, {}, false, nil
local is_calling, queued

local function note(wait)
  found[#found + 1] = wait
  return wait
end

local nobody = not run.finishedAt and waits.for_worker(run.scope, 'any') or nil
local overfull = not run.finishedAt and waits.overfull()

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
  is_calling = is_calling or (count.running or 0) > 0
  local is_due = (count.undecided or 0) > 0 or is_quiet(one) and not one.blocked
  if nobody and (one.status == 'queued' or nobody.fault and is_due) then
    note(nobody)
    note_room(overfull) -- none can join, either
  end
  moving = moving or is_due and not nobody
  if wants_a_page(one) then note_room(overfull or lack_of_room_for(one)) end
  for queue in pairs(is_open(one) and one.lanes or {}) do
    local lack = note_room(overfull or lack_of_room_for(one, head_step(one, queue)))
    local held = waits.on_queue(one.scope, queue, run.tenant)
    for _, wait in ipairs(held) do note(wait) end
    moving = moving or not (lack or held[1]) and (count.delegated or 0) == 0
    queued = queued or queue
  end
end

look_at(run)
for _, id in ipairs(call('SMEMBERS', run_key(run, 'open-items'))) do look_at(get_run(id)) end
-- Behind its own calls, a run is not kept waiting.
if queued and not (found[1] or is_calling) then note(waits.for_slot(run.scope, queued)) end

local texts = call('HMGET', run_key(run, 'head'), 'about', 'state')
return reply({
  run = run, about = texts[1], state = texts[2], running = running, waits = found, moving = moving,
  delivery = deliveries.described(deliveries.of(run)),
})
