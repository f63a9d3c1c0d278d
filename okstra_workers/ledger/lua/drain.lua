-- Give a worker no more steps. It learns of this from its next heartbeat.

local worker = get_worker(args.worker)
if worker then withdraw_offers(worker) end
return reply({})
