-- Give an open run an instruction, if those whom the caller counts on can still hear it.

local run = get_run(args.run)
if run and run.lastTold and run.lastTold.id == args.id then return reply(run.lastTold) end
if not (run and is_open(run)) or cjson.decode(call('HGET', run_key(run, 'head'), 'state')).phase ~= args.phase then
  return reply({changed = true})
end
for _, id in ipairs(args.steps) do
  if get_step(run, id).state == 'superseded' or call('HEXISTS', run_key(run, 'outcomes'), id) == 1 then return reply({changed = true}) end
end
if (run.tells or 0) >= args.most then return reply({full = true}) end

local instruction = cjson.encode({text = args.text, packetId = args.packet, at = NOW})
local calls, votes = told.give(run, instruction)
for _, id in ipairs(call('SMEMBERS', run_key(run, 'open-items'))) do
  local more_calls, more_votes = told.pass_on(run, get_run(id))
  calls, votes = calls + more_calls, votes + more_votes
end
add_notices(run, args.notices)
run.tells, run.lastTold = (run.tells or 0) + 1, {id = args.id, calls = calls, votes = votes}
return reply(run.lastTold)
