-- Apply a decision on a step, or on a quiet run, or make a page of steps, if nothing that the rules read has changed since.

local run = get_run(args.run)
local step = run and args.step and get_step(run, args.step)
if not run then return reply({}) end

local current
if args.step then
  current = step and step.state == 'undecided' and step.version == args.version
elseif args.change.page then
  current = is_open(run) and run.unmade and run.unmade.page == args.change.page
else
  current = run.version == args.version and is_quiet(run)
end
if current and run.epoch == args.epoch then
  store_blobs(run)
  apply(run, step, args.change)
end
return reply({grants = admit(args.scope), quiet = note_if_quiet(run)})
