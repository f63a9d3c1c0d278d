-- A webhook is queued by the script that makes its news, so that none is lost.

local function queue_webhook(run)
  if not run.callback then return end
  local key = run_key(run, 'webhooks')
  run.webhooks = (save(run).webhooks or 0) + 1
  local id = 'msg_' .. string.sub(redis.sha1hex(run.id .. ' ' .. NOW .. ' ' .. run.webhooks), 1, 27)
  create(key, id, {
    id = id, rank = run.webhooks, type = 'run.' .. run.status, url = run.callback, status = 'pending',
    createdAt = NOW, nextTryAt = NOW,
    -- The run as it is now, for the payload. Dropped once no try is left.
    run = cjson.encode(run), state = call('HGET', run_key(run, 'head'), 'state'),
  })
  call('ZADD', scope_key(run.scope, 'webhooks'), NOW, run.id .. ' ' .. id)
end
