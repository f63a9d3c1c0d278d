-- End a run and stop its attempts. Finished work is kept for `resume`.
-- Of a batch, or of a run that has ended, the deliveries are called off, with the revisions that following started.

local run = get_run(args.run)
if not run then return reply({unknown = true}) end

local function cancel(one)
  end_run(one, 'cancelled', {code = 'cancelled', message = 'The run was cancelled.', resumable = true}, 'Cancelled.')
end

local function call_off(delivery)
  for id in pairs(deliveries.call_off(delivery) and delivery.followed or {}) do
    local revision = get_run(id)
    if revision and not revision.finishedAt then cancel(revision) end
  end
end

if not run.finishedAt then cancel(run) elseif deliveries.of(run) then call_off(deliveries.of(run)) end
for _, holder in ipairs(run.deliveries and call('SMEMBERS', run_key(run, 'open-deliveries')) or {}) do
  call_off(deliveries.get(holder))
end
return reply({})
