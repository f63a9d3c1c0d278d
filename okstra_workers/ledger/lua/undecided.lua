-- What the rules need to judge an undecided step, or whether the run needs a decision. Empty if neither holds.

local run = get_run(args.run)
local step = run and args.step and get_step(run, args.step)
if step and step.state == 'undecided' then
  return reply({work = describe(run, step), version = step.version, result = call('HGET', run_key(run, 'results'), step.id)})
end
if run and not args.step then
  if is_quiet(run) then return reply({quiet = true}) end
  if wants_a_page(run) then return reply(lack_of_room_for(run) and {} or {quiet = true}) end
  unpark(run) -- If it still lacks room, admission lists it again.
end
call('ZREM', scope_key(args.scope, 'undecided'), args.run .. ' ' .. (args.step or ''))
return reply({})
