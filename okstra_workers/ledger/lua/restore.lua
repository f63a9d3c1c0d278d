-- Write an imported run and its items, whole or not at all. They are checked, and their texts are uploaded.

for _, run in ipairs(args.runs) do
  if get_run(run.id) or call('ZSCORE', PREFIX .. 'pruning', run.id) then return reply({taken = run.id}) end
end
local refusal = lack_of_room(args.tenant)
if refusal then return reply(refusal) end
for _, digest in ipairs(args.digests) do
  if not is_stored(digest) then return reply({missing = digest}) end
end

for _, run in ipairs(args.runs) do
  for name, fields in pairs(run.hashes) do
    for field, value in pairs(fields) do call('HSET', run_key(run, name), field, value) end
  end
  for name, members in pairs(run.lists) do
    for _, member in ipairs(members) do call('RPUSH', run_key(run, name), member) end
  end
  if #run.lists.packets >= PAGE_STEPS then call('SET', run_key(run, 'marks'), marks.all(run)) end
  for index, notice in ipairs(run.notices) do call('ZADD', run_key(run, 'notices'), index - 1, notice) end
  for _, event in ipairs(run.events) do call('XADD', run_key(run, 'events'), unpack(event)) end
  for _, kind in ipairs({'texts', 'bulk'}) do
    for _, digest in ipairs(run[kind]) do reference(run_key(run, kind), args.tenant, digest) end
  end
  call('XADD', run_key(run, 'signal'), '*', 'status', run.status)
end
local id = args.runs[1].id
call('ZADD', PREFIX .. 'runs', args.submittedAt, id)
for _, name in ipairs(args.indexes) do call('ZADD', index_key(name), args.submittedAt, id) end
call('ZADD', PREFIX .. 'expiring', NOW, id)
return reply({})
