-- Those of `args.ids` that are live workers, with their running attempts. Reads only.

local workers = {}
for _, id in ipairs(args.ids) do
  if tonumber(call('ZSCORE', PREFIX .. 'pulses', id) or 0) >= NOW then
    local running = {}
    for _, attempt_id in ipairs(args.calls and call('SMEMBERS', worker_held(id)) or {}) do
      local run = get_run(call('HGET', PREFIX .. 'held', attempt_id))
      local attempt = get_attempt(run, attempt_id)
      if attempt.status == 'running' then
        running[#running + 1] = {attempt, spec_of(run, attempt.step), run.id}
      end
    end
    workers[#workers + 1] = {worker = get_worker(id), running = running}
  end
end
return reply({workers = workers})
