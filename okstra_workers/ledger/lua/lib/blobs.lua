-- Texts and chunks by digest: where each is, who keeps it, and what it costs them.
--
-- A small one is a key here, and a large one is an object in the store. An object's name is its digest and a random
-- tag, so a late deletion can never hit the same content written again. A name is in `discarded` from before its
-- object is written until a script takes it, and again once nothing refers to it: no crash leaves an object behind.
--
-- `args.blobs` each have a `digest` and a `kind`, and one of: `at`, their place in ARGV; `name` and `size`, of an object
-- that was just written; nothing, where they were here already.

local RECORDS_OF_A_BLOB = 400 -- bytes, about
local ROUNDING = 1.25 -- the most that Redis's allocator adds to a value

local function blob_key(digest) return PREFIX .. 'blob:' .. digest end

-- Its name and size, and whether a reader has found it missing or damaged.
local function object_of(digest)
  local name, size, mark = string.match(call('HGET', PREFIX .. 'objects', digest) or '', '^(%S+) (%d+)(.*)$')
  return name, tonumber(size), mark == ' lost'
end

local function is_stored(digest)
  local name, _, lost = object_of(digest)
  return name and not lost or call('EXISTS', blob_key(digest)) == 1
end

local function drop_object(digest)
  local name = object_of(digest)
  if not name then return end
  call('HDEL', PREFIX .. 'objects', digest)
  call('ZADD', PREFIX .. 'discarded', 0, name)
end

-- Its size, and how much of Redis's memory it takes.
local function weight_of(digest)
  local name, size = object_of(digest)
  size = size or call('STRLEN', blob_key(digest))
  return size, RECORDS_OF_A_BLOB + ((not name or string.sub(name, 1, 6) == 'redis/') and math.ceil(size * ROUNDING) or 0)
end

local function tenant_key(tenant) return PREFIX .. 'tenant:' .. tenant .. ':blobs' end

-- A tenant pays once for a blob, however many of its runs and uploads keep it.
local function charge(tenant, digest, step)
  local count, size, memory = string.match(call('HGET', tenant_key(tenant), digest) or '', '^(%d+) (%d+) (%d+)$')
  if not count then
    if step < 0 then return end -- A run of format 1 was never charged.
    count, size, memory = 0, weight_of(digest)
  end
  local after = count + step
  if after > 0 then
    call('HSET', tenant_key(tenant), digest, after .. ' ' .. size .. ' ' .. memory)
  else
    call('HDEL', tenant_key(tenant), digest)
  end
  if after == 0 or after == step then
    add_to_share('stored', tenant, step * size)
    add_to_share('stored-here', tenant, step * memory)
  end
end

-- `key` is the set of a run or an upload. A checkpoint's reference also names its `node`.
local function reference(key, tenant, digest, node)
  if call('SADD', key, node and digest .. ' ' .. node or digest) == 0 then return end
  -- Format 1 gave an upload's keys an expiry.
  if call('HINCRBY', PREFIX .. 'blobs', digest, 1) == 1 then call('PERSIST', blob_key(digest)) end
  charge(tenant, digest, 1)
end

local function release_blob(tenant, digest)
  charge(tenant, digest, -1)
  if call('HINCRBY', PREFIX .. 'blobs', digest, -1) > 0 then return end
  call('HDEL', PREFIX .. 'blobs', digest)
  call('HDEL', PREFIX .. 'chunk-sizes', digest)
  call('UNLINK', blob_key(digest))
  drop_object(digest)
end

-- Gives up at most `most` references, and says how many.
local function drop_references(key, tenant, most)
  local members = call('SPOP', key, most)
  for _, member in ipairs(members) do release_blob(tenant, string.match(member, '^%S*')) end
  return #members
end

local function store_blob(blob)
  if blob.at then
    -- Written every time, which mends one that is damaged.
    drop_object(blob.digest)
    call('SET', blob_key(blob.digest), ARGV[blob.at])
  elseif blob.name and object_of(blob.digest) ~= blob.name then
    if is_stored(blob.digest) then return end
    drop_object(blob.digest)
    call('ZREM', PREFIX .. 'discarded', blob.name)
    call('HSET', PREFIX .. 'objects', blob.digest, blob.name .. ' ' .. blob.size)
  end
end

-- Those of a checkpoint are stored with it, if it is.
local function store_blobs(run)
  for _, blob in ipairs(args.blobs) do
    if blob.kind ~= 'saved' then
      store_blob(blob)
      reference(run_key(run, blob.kind), run.tenant, blob.digest)
    end
  end
end

-- Why Redis, or the tenant's `room`, cannot take more. Only new jobs, uploads and periodic checkpoints are refused.
local function lack_of_room(tenant, room)
  room = room or args.room
  local memory = call('INFO', 'memory')
  local function fact(name) return tonumber(string.match(memory, '\n' .. name .. ':(%d+)') or 0) end
  local used, limit = fact('used_memory'), fact('maxmemory')
  local shares = {stored = room.bytes}
  if room.shareOfRedis and limit + fact('total_system_memory') > 0 then
    shares['stored-here'] = room.shareOfRedis * (limit > 0 and limit or fact('total_system_memory'))
  end
  for key, most in pairs(shares) do
    local held = tonumber(call('HGET', PREFIX .. key, tenant) or 0)
    if held > most then return {overQuota = {held, most, key == 'stored-here'}} end
  end
  if limit > 0 and used + (room.adding or 0) > room.fullAt * limit then return {full = {used, limit}} end
end

if TAKES_FORMAT then
  local format = tonumber(call('GET', FORMAT_KEY) or 0)
  if format > FORMAT then return reply({format = format}) end
  -- Workers of an older format stop at once when they see this one, and their calls would be paid for again.
  if format > 0 and format < FORMAT and call('ZCOUNT', PREFIX .. 'pulses', NOW, '+inf') > 0 then return reply({format = format}) end
  if format < FORMAT then args.isUpgrade = call('SET', FORMAT_KEY, FORMAT) end
end

for _, blob in ipairs(args.blobs) do
  local written = blob.name and tonumber(call('ZSCORE', PREFIX .. 'discarded', blob.name) or 0) > NOW
  if not (blob.at or written or is_stored(blob.digest)) then return reply({writeAgain = true}) end
end
-- Whatever this script does not take can go at once.
for _, blob in ipairs(args.blobs) do
  if blob.name then call('ZADD', PREFIX .. 'discarded', 'XX', 0, blob.name) end
end
