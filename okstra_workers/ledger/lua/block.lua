-- Say why a run cannot start yet, and have it looked at again in a moment.

local LOOK_AGAIN_MS = 1000

local run = get_run(args.run)
if not run or run.status ~= 'queued' then return reply({}) end
if run.blocked ~= args.reason then emit(run, 'waiting', 'Waiting for ' .. args.reason) end
save(run).blocked = args.reason
call('ZADD', scope_key(run.scope, 'undecided'), NOW + LOOK_AGAIN_MS, run.id .. ' ')
return reply({})
