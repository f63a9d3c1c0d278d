-- Remove a worker that is known to be gone, without waiting for its lease.

local worker = get_worker(args.worker)
if worker then remove_worker(worker) end
return reply({})
