-- Add notices to a run.

local run = get_live_run(args.run)
if run then add_notices(run, args.notices) end
return reply({})
