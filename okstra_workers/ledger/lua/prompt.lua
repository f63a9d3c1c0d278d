-- Record the prompt of an attempt, before its call is made. Says whether the call is still wanted.

local run = get_live_run(args.run)
local attempt = run and get_attempt(run, args.attempt)
if not attempt then return reply({wanted = false}) end
store_blobs(run)
save(attempt).prompt, attempt.continues = args.prompt, args.continues
-- One that was reaped and came back must not begin its call beside the retry's.
local step = get_step(run, attempt.step)
local holds = attempt.status == 'running' and step.holder == attempt.id
return reply({wanted = holds and not is_awaited(run, step.id) and not told.is_behind(run, step, attempt)})
