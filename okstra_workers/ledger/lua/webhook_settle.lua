-- Record how one try of a webhook went. A success counts even after its lease has lapsed.

local run = get_run(args.run)
local hook = run and load(run_key(run, 'webhooks'), args.id)
local try = hook and hook.tries and hook.tries[args.number]
if not try or try.settled then return reply({}) end
save(hook)
try.settled, try.statusCode, try.error = true, args.statusCode, args.error
if hook.status == 'delivered' or (args.error and args.number < #hook.tries) then return reply({}) end

local queue, member = scope_key(run.scope, 'webhooks'), run.id .. ' ' .. hook.id
if args.retryMs then
  hook.nextTryAt = NOW + args.retryMs
  call('ZADD', queue, hook.nextTryAt, member)
else
  hook.status, hook.nextTryAt, hook.run, hook.state = args.error and 'failed' or 'delivered', nil, nil, nil
  call('ZREM', queue, member)
end
return reply({})
