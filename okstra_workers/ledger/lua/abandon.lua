-- Stop one running attempt, record why, and let its step be retried.

local run_id = call('HGET', PREFIX .. 'held', args.attempt)
local run = run_id and get_run(run_id)
local attempt = run and get_attempt(run, args.attempt)
if attempt and attempt.status == 'running' then
  interrupt(run, attempt, 'cancelled', 'abandoned', args.reason)
  wake_a_worker(run)
end
return reply({run = attempt and attempt.errorClass == 'abandoned' and run.id or nil})
