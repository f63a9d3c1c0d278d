-- Deliveries. One run holds the record, and each run that shares it names that holder in `run.delivery`.
--
--   order, progress      JSON that Lua leaves alone. What it needs of them stands beside them
--   wanted, forced, approved    the order's lists
--   parents              revision -> the run that it revises, of those that share the record
--   followed             set of the revisions that following started
--   held                 set of runs that wait for the target to be checked
--   done                 run -> 'delivered' or 'passed', from the progress
--   asked, answered      how often it was asked for; how many of those a whole turn has seen
--   again                run -> the asking that wants it looked at again, though it was passed over
--   state, soundState    from the progress; the last that was not `failed`
--   lease, woken         the turn's token; whether there has been news since its claim
--   claimed, seen        the ended runs that the last turn was given; the same, if it left some for approval
--   queue, member, due   where it is listed. While it is leased, `due` is the lease's end
--   counted              what it adds to its batch's counts

local deliveries = {}
local waits = {} -- filled in by waits.lua

function deliveries.get(holder) return load(run_key({id = holder}, 'delivery'), 'record') end

function deliveries.of(run)
  local found = run and run.delivery and deliveries.get(run.delivery)
  -- A pruned run's id can be used again.
  return found and found.tenant == run.tenant and get_live_run(found.id) and found or nil
end

function deliveries.is_due_for(delivery, id)
  return not delivery.done[id] or delivery.done[id] == 'passed' and delivery.again[id] ~= nil
end

-- To be asked for again lifts a failure, and a wait for approval, until a turn has looked.
function deliveries.standing(delivery)
  local is_asked, state = delivery.asked > delivery.answered, delivery.state
  if is_asked and state == 'failed' then state = delivery.soundState end
  local has_work, is_owed = is_asked, is_asked -- No one waits for a revision that following started.
  for index = #delivery.wanted, 1, -1 do
    if is_owed then break end
    local id = delivery.wanted[index]
    if deliveries.is_due_for(delivery, id) then has_work, is_owed = true, not delivery.followed[id] end
  end
  local goes_on = state ~= 'failed' and not delivery.calledOff
  local waits = goes_on and delivery.needsApproval and not is_asked or false
  return {
    state = state, goesOn = goes_on, needsApproval = waits, bySubmitter = not delivery.byFleet,
    busy = goes_on and has_work and not waits, pending = goes_on and is_owed and not waits,
    following = goes_on and delivery.follow and delivery.followable and (state == 'open' or state == 'green') or false,
  }
end

-- Whether a delivery still needs the run or batch. Files are not kept for a command that may never follow again.
function deliveries.need(run, what)
  for _, holder in ipairs(run.deliveries and call('SMEMBERS', run_key(run, 'open-deliveries')) or {run.id}) do
    local delivery = deliveries.of(get_run(holder))
    local now = delivery and deliveries.standing(delivery) or {}
    if now.busy or now.needsApproval or now.following and (delivery.byFleet or what ~= 'files') then return true end
  end
  return false
end

-- Lists it for that time, or with none takes it off its queue.
function deliveries.list(delivery, due)
  if delivery.queue then call('ZREM', delivery.queue, delivery.member) end
  save(delivery).due, delivery.queue, delivery.member = due, nil, nil
  if not due then return end
  local carrier = delivery.byFleet and 'forge:' .. delivery.forge or 'run:' .. (delivery.batch or delivery.id)
  delivery.queue = PREFIX .. carrier .. (deliveries.standing(delivery).busy and ':to-deliver' or ':to-watch')
  delivery.member = delivery.id .. '\n' .. delivery.tenant .. '\n' .. delivery.url
  call('ZADD', delivery.queue, due, delivery.member)
end

function deliveries.wake(delivery)
  if not deliveries.standing(delivery).goesOn then return end
  save(delivery).woken = delivery.lease and true
  deliveries.list(delivery, delivery.lease and delivery.due or math.min(delivery.due or NOW, NOW))
end

-- Its holder, and the runs of its chain, where they are still here.
function deliveries.sharers(delivery)
  local ids, runs = {[delivery.id] = true}, {}
  for id, parent in pairs(delivery.parents) do ids[id], ids[parent] = true, true end
  for id in pairs(ids) do
    if deliveries.of(get_run(id)) == delivery then runs[#runs + 1] = get_run(id) end
  end
  return runs
end

-- After any change: mends its batch's counts, and tells watchers if they would see something else.
function deliveries.publish(delivery)
  local now, counted = deliveries.standing(delivery), {}
  counted[1] = now.state == 'open' and delivery.branchOnly and 'pushed' or now.state
  for _, name in ipairs({'pending', 'needsApproval', 'following', 'bySubmitter'}) do counted[#counted + 1] = now[name] and name or nil end
  local shown = table.concat(counted, ' ') .. ' ' .. (delivery.progressShown or '') .. tostring(delivery.calledOff)
  if shown == delivery.shown then return end
  waits.list_for_person(get_run(delivery.id))
  local watched = deliveries.sharers(delivery)
  if delivery.batch then
    local batch = save(get_run(delivery.batch))
    batch.deliveries = batch.deliveries or {}
    for _, name in ipairs(delivery.counted or {}) do batch.deliveries[name] = batch.deliveries[name] - 1 end
    for _, name in ipairs(counted) do batch.deliveries[name] = (batch.deliveries[name] or 0) + 1 end
    local is_open = now.busy or now.needsApproval or now.following
    call(is_open and 'SADD' or 'SREM', run_key(batch, 'open-deliveries'), delivery.id)
    watched[#watched + 1] = batch
  end
  save(delivery).shown, delivery.counted = shown, counted
  for _, run in ipairs(watched) do call('XADD', run_key(run, 'signal'), 'MAXLEN', 1, '*', 'status', run.status) end
end

function deliveries.ask(delivery, id)
  save(delivery).asked, delivery.calledOff = delivery.asked + 1, nil
  if id then delivery.again[id] = delivery.asked end
  deliveries.wake(delivery)
  deliveries.publish(delivery)
end

function deliveries.without(list, unwanted)
  local kept = {}
  for _, id in ipairs(list) do kept[#kept + 1] = not unwanted[id] and id or nil end
  return kept
end

function deliveries.has(list, id) return #deliveries.without(list, {[id] = true}) < #list end

function deliveries.adding(list, id)
  list = deliveries.without(list, {[id] = true})
  list[#list + 1] = id
  return list
end

-- The run's own, else that of the newest run of its `chain` that has one.
function deliveries.find(run, chain)
  local found = deliveries.of(run)
  for index = #chain, 1, -1 do found = found or deliveries.of(get_run(chain[index])) end
  return found and found.tenant == run.tenant and found or nil
end

function deliveries.share(delivery, run, chain)
  save(run).delivery = delivery.id
  for index, id in ipairs(chain) do
    save(delivery).parents[chain[index + 1] or run.id] = id
    local earlier = get_live_run(id)
    if earlier and earlier.tenant == run.tenant and not deliveries.of(earlier) then save(earlier).delivery = delivery.id end
  end
end

-- It takes the place of the runs that it revises. Following and a person do not undo each other's revisions.
function deliveries.want(delivery, run, chain)
  local replaced = {}
  for _, id in ipairs(delivery.together and {} or delivery.wanted) do
    replaced[id] = delivery.done[id] or not (delivery.followed[id] or delivery.followed[run.id])
  end
  for _, id in ipairs(delivery.followed[run.id] and {} or chain) do replaced[id] = true end
  delivery.wanted = deliveries.adding(deliveries.without(delivery.wanted, replaced), run.id)
end

-- `asking` is as `Asking` in deliveries.py. With no order in it, the run only joins its chain's delivery.
function deliveries.put(run, chain, asking)
  local delivery = deliveries.find(run, chain)
  local group = not delivery and run.batch and asking.group
  local holder = group and call('HGET', run_key(batch_of(run), 'together'), group)
  delivery = delivery or holder and deliveries.get(holder)
  if not delivery then
    if not asking.order then return end
    delivery = create(run_key(run, 'delivery'), 'record', {
      id = run.id, tenant = run.tenant, batch = run.batch, together = group and true or nil, asked = 0, answered = 0,
      wanted = {}, forced = {}, approved = {}, parents = {}, followed = {}, held = {}, done = {}, again = {},
    })
    for name, value in pairs(asking.first or {}) do delivery[name] = value end
    if group then call('HSET', run_key(batch_of(run), 'together'), group, run.id) end
  end
  deliveries.share(save(delivery), run, chain)
  if not (asking.order or asking.wants) then return end
  for name, value in pairs(asking.order or {}) do delivery[name] = value end
  if asking.byFollowing then delivery.followed[run.id] = true end
  if asking.wants then deliveries.want(delivery, run, chain) end
  if asking.byFollowing then return deliveries.publish(delivery) end -- Its end wakes it.
  if asking.force then delivery.forced = deliveries.adding(delivery.forced, run.id) end
  for _, id in ipairs(asking.approved or {}) do delivery.approved = deliveries.adding(delivery.approved, id) end
  local is_checked = delivery.checked and delivery.state ~= 'failed'
  if asking.hold and not is_checked then run.unchecked, delivery.held[run.id] = true, true end
  if holder and is_checked and not run.finishedAt then return deliveries.publish(delivery) end -- Its batch's end wakes it.
  deliveries.ask(delivery, asking.wants and run.id)
end

function deliveries.each_of_batch(batch, act)
  for _, holder in ipairs(call('HVALS', run_key(batch, 'together'))) do act(deliveries.get(holder)) end
end

-- Items that go together are delivered once their batch has ended.
function deliveries.awaits_batch(delivery) return delivery.together and not get_run(delivery.batch).finishedAt end

function deliveries.run_ended(run)
  if run.deliveries then deliveries.each_of_batch(run, deliveries.wake) end
  local delivery = deliveries.of(run)
  if not delivery then return end
  if delivery.held[run.id] then save(delivery).held[run.id] = nil end
  if run.status == 'cancelled' then save(delivery).forced = deliveries.without(delivery.forced, {[run.id] = true}) end
  if not deliveries.awaits_batch(delivery) then deliveries.wake(delivery) end
end

-- What a person said of its patch does not hold for the next one.
function deliveries.run_resumed(run)
  for _, holder in ipairs(run.deliveries and call('SMEMBERS', run_key(run, 'called-off')) or {}) do
    if deliveries.get(holder).calledOff then deliveries.ask(deliveries.get(holder)) end
  end
  if run.deliveries then call('DEL', run_key(run, 'called-off')) end
  local delivery = deliveries.of(run)
  for _, name in ipairs(delivery and {'forced', 'approved'} or {}) do
    save(delivery)[name] = deliveries.without(delivery[name], {[run.id] = true})
  end
  if delivery and delivery.lease and deliveries.has(delivery.claimed, run.id) then -- That turn takes it for ended.
    delivery.lease = nil
    deliveries.list(delivery, NOW)
  end
  if not (delivery and deliveries.has(delivery.wanted, run.id)) then
    run.unchecked = nil
    return
  end
  if delivery.done[run.id] == 'delivered' then
    return add_notices(run, {'It was delivered before it was resumed. Its later work is pushed only with ' ..
      'a revision: `okstra-workers revise ' .. run.id .. ' TEXT`.'})
  end
  delivery.held[run.id] = run.unchecked
  deliveries.ask(delivery, run.id)
end

-- Nothing more is pushed, posted or revised until it is asked for again. A turn that is under way loses its lease.
-- An open request is still watched.
function deliveries.call_off(delivery)
  local now = deliveries.standing(delivery)
  if not (now.busy or now.needsApproval or now.following) or next(delivery.held) then return end
  save(delivery).calledOff, delivery.lease, delivery.woken = true, nil, nil
  if delivery.batch then call('SADD', run_key({id = delivery.batch}, 'called-off'), delivery.id) end
  deliveries.list(delivery, (now.state == 'open' or now.state == 'green') and NOW or nil)
  deliveries.publish(delivery)
  return true
end

function deliveries.described(delivery) return delivery and {record = delivery, standing = deliveries.standing(delivery)} end
