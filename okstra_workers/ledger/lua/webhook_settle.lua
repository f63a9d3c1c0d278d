-- Record how one try of a webhook went. A success counts even after its lease has lapsed.

local run = get_run(args.run)
local hook = run and load(run_key(run, 'webhooks'), args.id)
local try = hook and hook.tries and hook.tries[args.number]
if not try or try.settled then return reply({}) end
save(hook)
try.settled, try.statusCode, try.error = true, args.statusCode, args.error
if hook.status == 'delivered' or (args.error and args.number < #hook.tries) then return reply({}) end

-- A webhook has one notice, which says how it stands now.
if args.notice ~= hook.notice then
  if hook.notice then call('ZREM', run_key(run, 'notices'), hook.notice) end
  if args.notice or run.webhookFailure == hook.notice then save(run).webhookFailure = args.notice end
  hook.notice = args.notice
  if args.notice then
    add_notices(run, {args.notice})
  else
    emit(run, 'notice', 'The webhook ' .. hook.type .. ' was delivered on try ' .. args.number .. '.')
  end
end

local queue, member = scope_key(run.scope, 'webhooks'), run.id .. ' ' .. hook.id
if args.retryMs then
  hook.nextTryAt = NOW + args.retryMs
  call('ZADD', queue, hook.nextTryAt, member)
else
  hook.status, hook.nextTryAt, hook.run, hook.state = args.error and 'failed' or 'delivered', nil, nil, nil
  call('ZREM', queue, member)
end
return reply({})
