-- Set what the run's tenant may store before the run has to wait.

local run = get_run(args.run)
if run and run.room and run.tenant == args.tenant then save(run).room = args.room end
return reply({})
