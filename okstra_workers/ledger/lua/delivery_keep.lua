-- Keep texts with the run that holds a delivery.

local run = get_live_run(args.holder)
if run then store_blobs(run) end
return reply({})
