-- Give a run what it waits for from a person, if it is still as the rules read it.

local run = get_run(args.run)
if not run or not run.person or run.version ~= args.version then return reply({taken = false}) end
store_blobs(run)
apply(run, nil, args.change)
note_if_quiet(run)
wake_a_worker(run)
return reply({taken = true})
