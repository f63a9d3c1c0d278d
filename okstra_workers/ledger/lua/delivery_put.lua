-- Ask for the delivery of a run that exists.

local run = get_live_run(args.run)
if not run then return reply({gone = true}) end
deliveries.put(run, args.chain, args.asking)
return reply({})
