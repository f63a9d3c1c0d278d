-- Reopen an ended run in a new epoch, if it is still as the rules read it.

local run = get_run(args.run)
if not run then return reply({resumed = false}) end
if args.budgetUsd and (not run.finishedAt or run.version == args.version) then
  -- Kept apart as well, for a run whose terms are not pinned yet.
  save(run).budget.usd, run.resumedUsd = args.budgetUsd, args.budgetUsd
  unpark(run)
end
if not run.finishedAt then return reply({resumed = true}) end
local batch = batch_of(run)
if batch and batch.finishedAt then return reply({resumed = true}) end
if run.version ~= args.version then return reply({resumed = false}) end

save(run).epoch, run.finishedAt, run.failure, run.halt, run.unmeasured = run.epoch + 1, nil, nil, nil, nil
if run.deadlineMs then
  run.deadline = NOW + run.deadlineMs
  call('ZADD', PREFIX .. 'deadlines', run.deadline, run.id)
end
for cap in pairs(run.names) do
  for _, id in ipairs(call('ZRANGE', scope_key(run.scope, 'bench:' .. cap), 0, -1)) do lift_bench(get_worker(id), cap) end
end
for _, id in ipairs(args.unfinished) do
  local step = save(get_step(run, id))
  step.tries, step.readyAt = nil, step.readyAt and NOW
end
list_under(run, 'open')
if batch then item_opened(run, batch) end
emit(run, 'resumed', 'Resumed.')
store_blobs(run)
apply(run, nil, args.change)
if run.nodes == 0 then run.status = 'queued' end
call('XADD', run_key(run, 'signal'), 'MAXLEN', 1, '*', 'status', run.status)
note_if_quiet(run)
wake_a_worker(run)
return reply({resumed = true})
