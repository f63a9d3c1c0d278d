-- What a courier does: lease deliveries, and change one while it has the lease.

local function limit_key(delivery, name)
  -- A submitter's token has limits of its own.
  return PREFIX .. 'forge:' .. delivery.forge .. (delivery.byFleet and ':' or ':own-') .. name
end

local function lease(delivery)
  local ended, held = {}, {}
  for _, id in ipairs((delivery.calledOff or deliveries.awaits_batch(delivery)) and {} or delivery.wanted) do
    local run = deliveries.is_due_for(delivery, id) and get_run(id)
    ended[#ended + 1] = run and run.finishedAt and id or nil
  end
  for id in pairs(delivery.held) do held[#held + 1] = id end
  delivery.lease, delivery.woken, delivery.claimed = args.lease, nil, ended
  deliveries.list(delivery, NOW + args.leaseMs)
  return {delivery = deliveries.described(delivery), ended = ended, held = held}
end

if args.act == 'claim' then
  local claimed = {}
  for _, listed in ipairs(args.listed) do
    local queue, member = listed[1], listed[2]
    local delivery = deliveries.get(string.match(member, '^[^\n]*'))
    if not (delivery and delivery.queue == queue and delivery.member == member and get_live_run(delivery.id)) then
      call('ZREM', queue, member)
    elseif delivery.due <= NOW then
      local pause = call('PTTL', limit_key(delivery, 'pause'))
      if pause > 0 then deliveries.list(delivery, NOW + pause) else claimed[#claimed + 1] = lease(delivery) end
    end
  end
  return reply({claimed = claimed})
end

local delivery = deliveries.get(args.holder)
if not delivery or delivery.lease ~= args.lease or not get_live_run(delivery.id) then return reply({lost = true}) end

local acts = {}

function acts.renew() deliveries.list(delivery, NOW + args.leaseMs) end

local function store()
  for _, name in ipairs({'progress', 'progressShown', 'state', 'done', 'needsApproval', 'followable', 'branchOnly', 'checked'}) do
    save(delivery)[name] = args.saved[name]
  end
  delivery.seen = delivery.needsApproval and delivery.claimed or nil
  if delivery.state ~= 'failed' then delivery.soundState = delivery.state end
  if not args.event or delivery.lastEvent == args.lease .. args.event then return end
  delivery.lastEvent = args.lease .. args.event
  emit(get_run(delivery.id), 'delivery', args.event)
  for _, id in ipairs(delivery.wanted) do
    if id ~= delivery.id and delivery.parents[id] and get_run(id) then emit(get_run(id), 'delivery', args.event) end
  end
end

function acts.save()
  store()
  deliveries.publish(delivery)
end

function acts.settle()
  store()
  delivery.answered, delivery.lease = args.asked, nil
  for id, asking in pairs(delivery.again) do
    if asking <= args.asked then delivery.again[id] = nil end
  end
  deliveries.list(delivery, args.afterMs and NOW + args.afterMs)
  if delivery.woken then deliveries.wake(delivery) end
  deliveries.publish(delivery)
end

local function each_held(act)
  for _, id in ipairs(args.held) do
    if delivery.held[id] then
      save(delivery).held[id] = nil
      act(get_run(id))
    end
  end
end

function acts.release()
  each_held(function(run)
    save(run).unchecked = nil
    call('XADD', run_key(run, 'signal'), 'MAXLEN', 1, '*', 'status', run.status)
    note_if_quiet(run)
    wake_a_worker(run)
  end)
end

function acts.refuse()
  each_held(function(run)
    end_run(run, 'failed', {code = 'delivery_refused', message = args.message, resumable = true}, args.message)
  end)
end

function acts.pause()
  local key = limit_key(delivery, 'pause')
  if call('PTTL', key) < args.forMs then call('SET', key, 1, 'PX', args.forMs) end
end

-- Each limit is so many requests in so many milliseconds.
function acts.pace()
  local key, wait, longest = limit_key(delivery, args.kind), call('PTTL', limit_key(delivery, 'pause')), 1
  for _, limit in ipairs(args.limits) do
    local oldest = call('ZRANGE', key, -limit[1], -limit[1], 'WITHSCORES')[2]
    wait, longest = math.max(wait, oldest and oldest + limit[2] - NOW or 0), math.max(longest, limit[2])
  end
  if wait > 0 or not args.write then return {waitMs = math.max(wait, 0)} end
  call('ZREMRANGEBYSCORE', key, '-inf', NOW - longest)
  call('ZADD', key, NOW, args.write)
  call('PEXPIRE', key, longest)
  return {waitMs = 0}
end

return reply(acts[args.act]() or {})
