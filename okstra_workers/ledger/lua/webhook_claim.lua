-- Renew the leases of a worker's webhooks, and lease it those that are due.

local BATCH = 100
local queue = scope_key(args.scope, 'webhooks')

local function find(run_id, id) return load(run_key({id = run_id}, 'webhooks'), id) end
local function receiver_of(hook) return string.match(hook.url, '^[^/]*//[^/?#]*') or hook.url end

local busy = {}
for _, held in ipairs(args.held) do
  local hook = find(held.run, held.id)
  if hook then
    busy[receiver_of(hook)] = (busy[receiver_of(hook)] or 0) + 1
    if hook.status == 'pending' and not hook.nextTryAt and #(hook.tries or {}) == held.number then
      call('ZADD', queue, NOW + args.leaseMs, held.run .. ' ' .. held.id)
    end
  end
end

local function lease(run_id, hook)
  local tries = hook.tries or {}
  if tries[1] and not hook.nextTryAt then tries[#tries].error = 'Its worker was lost.' end
  tries[#tries + 1] = {at = NOW, workerName = args.workerName}
  save(hook).tries, hook.nextTryAt = tries, nil
  call('ZADD', queue, NOW + args.leaseMs, run_id .. ' ' .. hook.id)
  return {run = run_id, hook = hook, about = call('HGET', run_key({id = run_id}, 'head'), 'about')}
end

local claimed = {}
for _, member in ipairs(call('ZRANGE', queue, '-inf', NOW, 'BYSCORE', 'LIMIT', 0, BATCH)) do
  if #claimed >= args.room then break end
  local run_id, id = string.match(member, '^(%S+) (%S+)$')
  local hook = find(run_id, id)
  if not hook then
    call('ZREM', queue, member)
  elseif (busy[receiver_of(hook)] or 0) >= args.perReceiver then
    call('ZADD', queue, NOW, member)  -- to the back, so that one slow receiver does not hide the others
  else
    busy[receiver_of(hook)] = (busy[receiver_of(hook)] or 0) + 1
    claimed[#claimed + 1] = lease(run_id, hook)
  end
end
return reply({claimed = claimed})
