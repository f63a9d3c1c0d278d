-- Store the checkpoint of a running call, whole or not at all.
-- With `args.coming`, the digests that would be sent, it only says whether they are worth writing to the store.

local ticket, record = args.ticket, args.checkpoint
local run = get_live_run(ticket.run)
-- After a failover has lost the claim, the next heartbeat puts it back.
local attempt = run and get_attempt(run, ticket.attempt)
local step = attempt and attempt.rank and get_step(run, attempt.step)
if not step or step.seal ~= ticket.seal then return reply({stored = false}) end
local has_patch, has_conversation = checkpoints.check(run, step.node, record)
if attempt.reported or not (has_patch and has_conversation) or checkpoints.is_stale(run, step, attempt) then
  return reply({stored = false})
end

if not args.coming then
  checkpoints.put(run, step, record, attempt.rank)
  raise_usage(run, attempt, args.usage)
elseif lack_of_room(run.tenant) then
  add_notices(run, {'Redis was too full for checkpoints of running calls, so a lost worker could cost a whole call.'})
  return reply({stored = false})
end
return reply({stored = true})
