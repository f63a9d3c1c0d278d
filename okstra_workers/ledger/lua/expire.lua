-- Drop some of the bulk of the run that has been due for longest, or of its items. Says whether to call again.

local MOST = 200
local LOOK_AGAIN_MS = 3600 * 1000

local queue = PREFIX .. 'expiring'
local id = call('ZRANGE', queue, '-inf', NOW - args.ageMs, 'BYSCORE', 'LIMIT', 0, 1)[1]
if not id then return reply({more = false}) end
local run, room = get_run(id), MOST
if run and deliveries.need(run, 'files') then -- Its commit, or its next revision, is made from these.
  call('ZADD', queue, NOW - args.ageMs + LOOK_AGAIN_MS, id)
  return reply({more = true})
end
while run and room > 0 do
  save(run).expired = true
  local done = run.expiredItems or 0
  local item = call('LINDEX', run_key(run, 'items'), done)
  local dropped = 0
  transcripts.drop(item and get_run(item) or run)
  for _, kind in ipairs({'saved-bulk', 'bulk'}) do
    dropped = dropped + drop_references(run_key(item and {id = item} or run, kind), run.tenant, room - dropped)
  end
  if dropped < room then
    save(run).expiredItems = item and done + 1 or nil
    if not item then break end
  end
  room = room - dropped - 1
end
if room > 0 then call('ZREM', queue, id) end
return reply({more = true})
