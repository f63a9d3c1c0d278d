-- Store a running attempt's latest action, and what its transcript has gained since it had `args.since` entries.

local run = get_live_run(args.run)
local attempt = run and get_attempt(run, args.attempt)
-- One that was cancelled holds its slot until it has stopped. One whose lease has lapsed does not.
if not (attempt and attempt.held and attempt.worker == args.worker) or attempt.reported then return reply({}) end
if attempt.action ~= args.action then save(attempt).action = args.action end
if not args.index then return reply({stored = true}) end

local had = transcripts.total(run, attempt)
if had < args.since then return reply({lost = true}) end -- by a failover
if had > args.total or lack_of_room(run.tenant) then return reply({}) end
store_blobs(run)
transcripts.put(run, attempt, args.index, args.entries)
return reply({stored = true})
