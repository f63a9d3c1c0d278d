-- Reopen an ended run in a new epoch, if it is still as the rules read it.

local run = get_run(args.run)
if not run then return reply({resumed = false}) end
local stopped_by = run.failure and run.failure.budgetLimit
if args.budgetUsd and (not run.finishedAt or run.version == args.version) then
  -- Kept apart as well, for a run whose terms are not pinned yet.
  save(run).budget.usd, run.resumedUsd, run.defaultBudget = args.budgetUsd, args.budgetUsd, nil
  -- Nothing else can raise the other limits, so the new budget takes the place of the one that stopped the work.
  if run.failure and run.failure.code == 'items_failed' then
    run.liftedAfter = run.epoch
  elseif stopped_by == 'tokens' or stopped_by == 'perPacketUsd' then
    run.budget[stopped_by] = nil
  end
  unpark(run)
end
if not run.finishedAt then return reply({resumed = true}) end
local batch = batch_of(run)
if batch and batch.finishedAt then return reply({resumed = true}) end
if run.version ~= args.version then return reply({resumed = false}) end
if batch and run.batchEpoch <= (batch.liftedAfter or 0) and run.failure.code == 'budget_exceeded' then
  local own = ({perItemUsd = 'usd', perPacketUsd = 'perPacketUsd'})[stopped_by or 'perItemUsd'] -- format 1 did not say
  if own then run.budget[own] = nil end
end

local default = run.defaultBudget
if not default then
  grant_default(run, args.defaultBudget)
elseif stopped_by == 'default' or spent_by(run) >= default.limit then
  default.limit = math.max(default.limit, spent_by(run)) + default.usd
end
save(run).epoch, run.finishedAt, run.failure, run.halt, run.unmeasured = run.epoch + 1, nil, nil, nil, nil
stamp_clock()
if run.deadlineMs then
  run.deadline = NOW + run.deadlineMs
  call('ZADD', PREFIX .. 'deadlines', run.deadline, run.id)
end
for cap in pairs(run.names) do
  for _, id in ipairs(call('ZRANGE', scope_key(run.scope, 'bench:' .. cap), 0, -1)) do
    if get_worker(id).benches[cap].ends then lift_suspension(get_worker(id), cap) end
  end
end
for _, id in ipairs(args.unfinished) do
  local step = save(get_step(run, id))
  step.tries, step.shunned, step.readyAt = nil, nil, step.readyAt and NOW
end
list_under(run, 'open')
if batch then item_opened(run, batch) end
emit(run, 'resumed', 'Resumed.')
deliveries.run_resumed(run)
store_blobs(run)
apply(run, nil, args.change)
if run.nodes == 0 then run.status = 'queued' end
call('XADD', run_key(run, 'signal'), 'MAXLEN', 1, '*', 'status', run.status)
note_if_quiet(run)
wake_a_worker(run)
return reply({resumed = true})
