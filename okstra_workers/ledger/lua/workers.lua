-- The live workers, with their running attempts. Reads only.

local workers = {}
for index, id in ipairs(call('ZRANGE', PREFIX .. 'pulses', NOW, '+inf', 'BYSCORE')) do
  local running = {}
  for _, attempt_id in ipairs(args.calls and call('SMEMBERS', worker_held(id)) or {}) do
    local run = get_run(call('HGET', PREFIX .. 'held', attempt_id))
    local attempt = get_attempt(run, attempt_id)
    if attempt.status == 'running' then
      running[#running + 1] = {attempt, call('HGET', run_key(run, 'specs'), attempt.step), run.id}
    end
  end
  workers[index] = {worker = get_worker(id), running = running}
end
return reply({workers = workers})
