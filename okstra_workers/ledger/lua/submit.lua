-- Create a run. Repeating it, or its idempotency key, gives the first run.

local idempotency = args.idempotencyKey and PREFIX .. 'idempotency:' .. args.idempotencyKey
local earlier = idempotency and call('GET', idempotency)
if earlier then
  local id, digest = string.match(earlier, '^(%S+) (%S+)$')
  return reply({run = id, conflict = digest ~= args.jobDigest})
end
if get_run(args.run) then return reply({run = args.run}) end
if call('ZSCORE', PREFIX .. 'pruning', args.run) then return reply({pruning = true}) end
local refusal = args.room and lack_of_room(args.tenant)
if refusal then return reply(refusal) end
local batch = args.batch and get_run(args.batch)
if args.batch and (not batch or batch.finishedAt) then return reply({run = args.run}) end
for _, digests in ipairs({args.keeps, args.chunks}) do
  for _, digest in ipairs(digests) do
    if not is_stored(digest) then return reply({missing = digest}) end
  end
end

stamp_clock()
if idempotency then call('SET', idempotency, args.run .. ' ' .. args.jobDigest) end
local run = create(PREFIX .. 'run:' .. args.run .. ':head', 'run', {
  id = args.run, scope = args.scope, status = 'queued', epoch = 1, version = 0, submittedAt = NOW,
  tenant = args.tenant, token = args.token, dailyUsd = args.dailyUsd, callback = args.callback, room = args.room,
  priority = args.priority, maxParallel = args.maxParallel, idempotencyKey = args.idempotencyKey,
  deadlineMs = args.deadlineMs, deadline = args.deadlineMs and NOW + args.deadlineMs,
  -- Just ahead of the run that was served last, and behind all that have waited longer.
  turn = tonumber(call('GET', PREFIX .. 'turn') or 0) - 0.5,
  count = {}, lanes = {}, names = {}, budget = {}, nodes = 0, attempts = 0, calls = 0, measured = 0,
  packets = {total = 0, accepted = 0, failed = 0}, costs = {sum = 0, calls = 0}, tokens = {sum = 0, calls = 0},
  itemCosts = {sum = 0, calls = 0}, itemTokens = {sum = 0, calls = 0}, batch = args.batch, batchStep = args.batchStep,
  usage = {inputTokens = 0, cachedInputTokens = 0, cacheWriteTokens = 0, outputTokens = 0, unpriced = false},
})
call('HSET', run_key(run, 'head'), 'about', args.about, 'state', args.state)
store_blobs(run)
for _, digest in ipairs(args.chunks) do reference(run_key(run, 'bulk'), run.tenant, digest) end
for _, digest in ipairs(args.keeps) do reference(run_key(run, 'texts'), run.tenant, digest) end
checkpoints.seed(run, args.seededFrom, args.seeds)
for _, instruction in ipairs(args.told) do told.add(run, instruction) end
emit(run, 'submitted', 'Submitted.')
if batch then
  item_opened(run, batch)
  call('RPUSH', run_key(batch, 'items'), run.id)
else
  call('ZADD', PREFIX .. 'runs', NOW, run.id)
  for _, name in ipairs(args.indexes) do call('ZADD', index_key(name), NOW, run.id) end
end
list_under(run, 'open')
if run.deadline then call('ZADD', PREFIX .. 'deadlines', run.deadline, run.id) end
if args.deliversBy then run.deliversBy, run.deliveries = args.deliversBy, {} end
if args.chain then deliveries.put(run, args.chain, args.asking or {}) end
add_notices(run, args.notices)
if args.change then
  apply(run, nil, args.change)
else
  note_if_quiet(run)
  wake_a_worker(run)
end
return reply({run = run.id})
