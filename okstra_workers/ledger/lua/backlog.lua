-- The ready steps of one page of the open runs, by capability and cause, and the accounts that are paused whole. Reads only.

local PAGE = 500

local overfull, by_queue = waits.overfull(), {}

local function causes(run, queue)
  local lack, key = overfull or lack_of_room_for(run, head_step(run, queue)), run.scope .. ' ' .. queue
  if lack then return {{cap = 'any', lack = lack}} end
  by_queue[key] = by_queue[key] or {held = waits.on_queue(run.scope, queue, args.tenant), slot = waits.for_slot(run.scope, queue)}
  local held = by_queue[key].held
  if not held[1] then return {waits.for_own_calls(run, queue) or by_queue[key].slot} end
  if run.scope == '' or held[1].limit or held[1].fault then return held end
  -- No worker of a fleet serves an embedded run.
  return {{cap = 'any', fault = '`okstra-workers resume ' .. run.scope .. '`, since no command serves that run'}, held[2]}
end

-- Each has one of its runs, for the words.
local backlog = {}
local ids = call('ZRANGE', index_key(args.index), args.skip, args.skip + PAGE - 1)
for _, id in ipairs(ids) do
  local run = get_run(id)
  for queue, steps in pairs(is_open(run) and (not args.tenant or run.tenant == args.tenant) and run.lanes or {}) do
    local cap, found = capabilities_of(queue), causes(run, queue)
    local key = cap .. cjson.encode(found)
    local entry = backlog[key] or {name = run.names[cap] or cap, steps = 0, waitMs = 0, waits = found, run = run}
    -- Steps that are yet to be made are taken to be like those that are ready.
    local unmade = run.unmade and math.floor(run.unmade.steps * steps / run.count.ready) or 0
    entry.steps, entry.waitMs = entry.steps + steps + unmade, math.max(entry.waitMs, NOW - head_step(run, queue).readyAt)
    backlog[key] = entry
  end
end

-- A pause to avoid overage is none where every model on the account allows that.
local function holds_nothing_back(limit)
  local offered
  for _, id in ipairs(limit.overage and call('HKEYS', PREFIX .. 'workers') or {}) do
    for cap, account in pairs(get_worker(id).offers) do
      if account == limit.name and not accounts.may_spend(get_worker(id).scope, cap, account, id) then return false end
      offered = offered or account == limit.name
    end
  end
  return offered
end

local longest, paused = {}, {}
for _, limit in ipairs(accounts.pauses()) do
  local other = longest[limit.name]
  if not (limit.model or other and other.ends >= limit.ends or holds_nothing_back(limit)) then longest[limit.name] = limit end
end
for _, limit in pairs(longest) do paused[#paused + 1] = accounts.seen_by(args.tenant, limit) end
local open = args.tenant and call('ZINTERCARD', 2, index_key('status:open'), index_key('tenant:' .. args.tenant))
return reply({
  backlog = backlog, paused = paused, open = open or call('ZCARD', index_key('status:open')),
  skip = #ids == PAGE and args.skip + PAGE or nil,
})
