-- Who can take a step: workers' offers and free slots, suspensions, and room on accounts.
-- A capability is suspended on one worker after a failure that a retry there would repeat, such as a bad login.

local SUSPENSION_MS = 5 * 60 * 1000

local function worker_held(id) return PREFIX .. 'worker:' .. id .. ':held' end
local function account_key(name, part) return PREFIX .. 'account:' .. name .. ':' .. part end
local function free_key(scope, cap, account) return scope_key(scope, 'free:' .. cap .. ':' .. account) end

local function refresh_slots(worker)
  local free = (worker.draining or worker.out) and 0 or worker.slots - call('SCARD', worker_held(worker.id))
  -- One that left a message unclaimed is asked last, so that it cannot swallow the backlog.
  local score = free / worker.slots - (worker.doubted and 1 or 0)
  for cap, account in pairs(worker.offers) do
    local key = free_key(worker.scope, cap, account)
    if free > 0 and not worker.benches[cap] then call('ZADD', key, score, worker.id) else call('ZREM', key, worker.id) end
  end
end

local function suspend(worker, cap, class, message, for_good)
  save(worker).benches[cap] = {class = class, message = message, ends = not for_good and NOW + SUSPENSION_MS or nil}
  call('ZADD', scope_key(worker.scope, 'bench:' .. cap), NOW + SUSPENSION_MS, worker.id)
  refresh_slots(worker)
end

local function lift_suspension(worker, cap)
  save(worker).benches[cap] = nil
  call('ZREM', scope_key(worker.scope, 'bench:' .. cap), worker.id)
  refresh_slots(worker)
end

local function withdraw_offers(worker)
  for cap, account in pairs(worker.offers) do
    if call('HDEL', scope_key(worker.scope, 'offers:' .. cap), worker.id) == 1 then
      local users = scope_key(worker.scope, 'accounts:' .. cap)
      if call('HINCRBY', users, account, -1) == 0 then call('HDEL', users, account) end
    end
    call('SREM', accounts.spenders_key(worker.scope, cap, account), worker.id)
    call('ZREM', free_key(worker.scope, cap, account), worker.id)
    call('ZREM', scope_key(worker.scope, 'bench:' .. cap), worker.id)
  end
  save(worker).draining, worker.benches = true, {}
end

local function has_room(account)
  local lowest = call('ZRANGE', account_key(account, 'caps'), 0, 0, 'WITHSCORES')[2]
  return not lowest or call('SCARD', account_key(account, 'held')) < tonumber(lowest)
end

-- A free slot, or nil and, if the capability is paused on every account, the pause that ends first.
-- The `shunned` workers serve only where no other could.
local function free_slot(scope, cap, shunned)
  local function serves(id) return not (get_worker(id).out or get_worker(id).benches[cap]) end
  local function any(ids, test)
    for _, id in ipairs(ids) do
      if test(id) then return true end
    end
  end
  local function is_other(id) return not shunned[id] and serves(id) end

  local best, soonest, any_open
  local has_other = shunned and any(call('HKEYS', scope_key(scope, 'offers:' .. cap)), is_other)
  for _, account in ipairs(call('HKEYS', scope_key(scope, 'accounts:' .. cap))) do
    local limit, vendors_limit = accounts.pauses_of(account, cap)
    local spenders = limit and limit.overage and call('SMEMBERS', accounts.spenders_key(scope, cap, account))
    local shuns = has_other and (not spenders or any(spenders, is_other))
    if spenders and any(spenders, serves) then limit = vendors_limit end
    if limit then
      if not soonest or limit.ends < soonest.ends then soonest = limit end
    else
      any_open = true
      local place, top = 0
      repeat
        place = place - 1
        top = call('ZRANGE', free_key(scope, cap, account), place, place, 'WITHSCORES')
        local id = top[1]
      until not (id and (shuns and shunned[id] or spenders and not accounts.may_spend(scope, cap, account, id)))
      if top[1] and (not best or tonumber(top[2]) > best.score) and has_room(account) then
        best = {worker = top[1], score = tonumber(top[2]), cap = cap, account = account}
      end
    end
  end
  return best, not any_open and soonest or nil
end

-- A queue is named CAPABILITY, or CAPABILITY>FALLBACK.
local function capabilities_of(queue) return string.match(queue, '^([^>]*)>?(.*)$') end

-- If the capability is suspended on every worker that has it, the latest of those suspensions.
local function suspension_on_all(scope, cap)
  local key = scope_key(scope, 'bench:' .. cap)
  local suspended = call('ZCARD', key)
  if suspended == 0 or suspended < call('HLEN', scope_key(scope, 'offers:' .. cap)) then return nil end
  return get_worker(call('ZRANGE', key, -1, -1)[1]).benches[cap]
end

-- A free slot for the queue, or nil and the pause that shuts it. A fallback serves only during a pause.
-- With the queue's first `step`, it is not on a worker whose machine has failed that step.
local function slot_for_queue(scope, queue, step)
  local cap, fallback = capabilities_of(queue)
  local slot, limit = free_slot(scope, cap, step and step.shunned)
  if not limit or fallback == '' then return slot, limit end
  local spare, spare_limit = free_slot(scope, fallback, step and step.shunned)
  local offered = call('HLEN', scope_key(scope, 'offers:' .. fallback)) > 0
  if offered and not spare_limit and not suspension_on_all(scope, fallback) then return spare, nil end
  return nil, spare_limit and spare_limit.ends < limit.ends and spare_limit or limit
end
