-- Every script starts with this file. PREFIX and the format come before it.
--
-- ARGV[1] is the arguments as JSON. ARGV[2..] are compressed texts, described by `args.blobs`: see blobs.lua.
-- Records are JSON in hashes. `load` reads each once, `save` marks it, and `reply` writes them all.
--
-- Keys of one run, after PREFIX "run:ID:"
--   head                hash: run (its record), about (task and labels), state (the rules' own)
--   nodes, steps        records by node and by step id; a step id is NODE#GENERATION
--   specs, inputs       by step id, never changed: what it is, and the steps that it builds on
--   results, outcomes   by step id: how its attempt ended, and what the rules made of that
--   waiters             by node: the steps that are blocked on it
--   attempts            records by attempt id
--   packets, calls      lists for paging: packets' nodes, and models' attempts
--   others, chores      the same for all other nodes and attempts
--   marks               of a large run: a letter for how each packet stands, at its node's rank. See steps.lua
--   held, paying        sets of attempts that hold a slot, and that hold a share of the budget
--   ready:QUEUE         sorted set of steps that wait for admission; each capability has a queue
--   open-items, items, stalled, item-calls    of a batch: its open runs; all; those it holds back; attempt -> run
--   events, signal      streams: every change; only the last change of status
--   notices             sorted set, in order of arrival
--   webhooks            records by webhook id, each with its tries
--   delivery            hash: record, on the run that holds it: see deliveries.lua
--   to-deliver, to-watch    sorted sets of the deliveries that its submitter carries, by due time or a lease's end
--   together, open-deliveries, called-off    of a batch: group -> holder; holders with more to do; those that `cancel` stopped
--   texts, bulk         digests that the run keeps alive; bulk is snapshots, raw logs and transcripts' pages
--   transcripts         by attempt: its index. By "ATTEMPT POSITION": an entry that is in no page yet
--   checkpoints         records by node
--   saved-texts, saved-bulk    "DIGEST NODE": the patches and the conversations that those keep alive
--   told                instructions by number, from 1
--   chords              chord id -> size, to find Celery's keys
--   remains             the head of a run that `prune` has hidden and is removing
-- Keys of one scope (empty for a fleet; the run's id for an embedded run), after PREFIX "scope:SCOPE:"
--   lanes, lane:QUEUE   queues with a backlog; their runs, by priority and then turn
--   undecided, delayed  sorted sets of "RUN STEP" by due time; an empty STEP stands for the run
--   webhooks            sorted set of "RUN WEBHOOK" by next try, or by the end of a try's lease
--   wake                runs that a worker should look at now
--   offers:CAP          worker -> account, for those that have the capability
--   accounts:CAP        account -> how many of them use it
--   free:CAP:ACCOUNT    those with a free slot, emptiest last
--   overage:CAP:ACCOUNT    those that allow paid overage
--   bench:CAP           worker -> when the capability's suspension there ends
-- Shared keys
--   runs, deadlines     sorted sets of runs by time
--   runs:status:STATUS, runs:tenant:NAME, runs:label:DIGEST    the same, for filters
--   runs:person, runs:person:TENANT    the same, of runs and items that wait for a person
--   spend:DAY, counters, token-spend:DAY, rate:TOKEN           totals, and what tokens have used
--   folded:DAY, folded-days    usage rows of pruned runs, by a digest of the id; the days that have any
--   leases, held        attempt -> expiry; attempt -> run
--   workers, pulses     records; worker -> expiry
--   worker:ID:held      its attempts
--   accounts            records of limits that were hit: see accounts.lua
--   plan-windows, account-uses    records: what calls last said of a plan; a model's last days on an account
--   vendor-models       capability -> the vendor's model
--   last-offers         records by capability: the account of the last worker that offered it
--   account:NAME:held, account:NAME:caps    its attempts; worker -> the max_parallel it states
--   blob:DIGEST, objects    a small text; digest -> "NAME SIZE" of a large one in the store
--   blobs               digest -> how many runs and uploads refer to it
--   store, object:NAME  the fleet's id and its store's address; an object, where Redis is the store
--   discarded           sorted set of objects' names, by when they may be deleted
--   upload:ID:chunks    the digests that an upload keeps; an ID is "NAME TENANT"
--   uploads, uploads:named    sorted sets of uploads: all by expiry; those of the API by last use
--   uploads:references  tenant -> how many chunks its uploads keep
--   chunk-sizes         digest -> the size of an uploaded chunk, unpacked
--   tenant:NAME:blobs   digest -> "REFERENCES SIZE MEMORY", for that tenant
--   stored, stored-here    tenant -> the bytes of its blobs; what those and its runs take of Redis's memory
--   awaited:RUN:STEP    a worker has a call or a result for a step that a failover lost; it expires
--   expiring, pruning   ended runs whose bulk can go, by time; runs that `prune` has begun on
--   clock, turn         the last stamp and any grace period; the admission counter
--   forge:KEY:to-deliver, forge:KEY:to-watch    as a run's, for the deliveries that the fleet carries
--   forge:KEY:pause, forge:KEY:KIND    a limit; sorted set of recent requests. Submitters' have "own-". They expire
--   webhook-secrets     by tenant
--   idempotency:KEY     "RUN DIGEST"
--
-- Some fields are stored under other words than the code uses:
--   run.lanes, step.lane   the count of ready steps by queue; the step's queue
--   run.shelf              the STATUS that the run is listed under
--   run.chord.seats        node -> its index in the chord
--   worker.benches         capability -> its suspension
--   clock.truce            when the grace period after an outage ends

local WORDS_A_COMMAND = 1000 -- `unpack` has a limit

local call = redis.call
local args = cjson.decode(ARGV[1])
local time = call('TIME')
local NOW = time[1] * 1000 + math.floor(time[2] / 1000)

local function run_key(run, name) return PREFIX .. 'run:' .. run.id .. ':' .. name end
local function scope_key(scope, name) return PREFIX .. 'scope:' .. scope .. ':' .. name end

local loaded, homes, dirty = {}, {}, {}

local function remember(key, field, record)
  loaded[key] = loaded[key] or {}
  loaded[key][field] = record
  if record then homes[record] = {key, field} end
  return record
end

local function load(key, field)
  local known = loaded[key] and loaded[key][field]
  if known == nil then
    local stored = call('HGET', key, field)
    known = remember(key, field, stored and cjson.decode(stored))
  end
  return known or nil
end

local function save(record)
  dirty[record] = true
  return record
end

local function create(key, field, record) return save(remember(key, field, record)) end

local function delete(record)
  local key, field = unpack(homes[record])
  loaded[key][field], dirty[record] = false, nil
  call('HDEL', key, field)
end

local function add_to_share(name, tenant, bytes)
  if bytes ~= 0 and call('HINCRBY', PREFIX .. name, tenant, bytes) == 0 then call('HDEL', PREFIX .. name, tenant) end
end

local function reply(answer)
  local writes = {}
  for record in pairs(dirty) do
    local key, field = homes[record][1], homes[record][2]
    if field == 'run' and record.tenant then
      -- About what its records take of Redis's memory. `prune` gives it back.
      local weight = 4000 + 2500 * (record.nodes + record.attempts) + (record.toldBytes or 0) + (record.transcriptBytes or 0)
      add_to_share('stored-here', record.tenant, weight - (record.weight or 0))
      record.weight = weight
    end
    local fields = writes[key] or {}
    fields[#fields + 1] = field
    fields[#fields + 1] = cjson.encode(record)
    if #fields < WORDS_A_COMMAND then writes[key] = fields else writes[key] = nil; call('HSET', key, unpack(fields)) end
  end
  for key, fields in pairs(writes) do call('HSET', key, unpack(fields)) end
  return cjson.encode(answer)
end

local function get_run(id) return load(PREFIX .. 'run:' .. id .. ':head', 'run') end
local function get_step(run, id) return load(run_key(run, 'steps'), id) end
local function get_node(run, name) return load(run_key(run, 'nodes'), name) end
local function get_attempt(run, id) return load(run_key(run, 'attempts'), id) end
local function get_worker(id) return load(PREFIX .. 'workers', id) end

local function emit(run, kind, message, step, attempt)
  call('XADD', run_key(run, 'events'), '*', 'type', kind, 'message', message,
    'stage', step and step.stage or '', 'packetId', step and step.packet or '',
    'attemptId', attempt and attempt.id or '')
end

local function add_notices(run, notices)
  local key = run_key(run, 'notices')
  for _, notice in ipairs(notices or {}) do
    if call('ZADD', key, 'NX', call('ZCARD', key), notice) == 1 then emit(run, 'notice', notice) end
  end
end

-- The run, unless it is closed to workers: it was imported, or it or its batch is being pruned.
local function get_live_run(id)
  local run = get_run(id)
  local owner = run and run.batch and get_run(run.batch) or run
  return owner and not (owner.batch or owner.imported or owner.pruning) and run or nil
end
