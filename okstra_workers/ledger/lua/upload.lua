-- An upload keeps chunks ahead of the run that will need them, until it is released or expires.
--   hold      keeps `args.blobs`, of `args.size` bytes unpacked, and those of `args.digests` that are here; says which are not
--   release   gives up some, and says whether there are more

local uploads, stages = PREFIX .. 'uploads', {}

local function key_of(id) return PREFIX .. 'upload:' .. id .. ':chunks' end
local function tenant_of(id) return string.match(id, '^%S+ (.*)$') end

-- To name a chunk once more costs a tenant no quota, but it costs Redis memory. So what a caller can leave open is
-- counted apart, in references of about 100 bytes. The upload's own keys are worth four.
local function counting(id, change)
  local function references()
    local count = string.find(id, '^snapshot:') and call('SCARD', key_of(id)) or 0
    return count > 0 and count + 4 or 0
  end
  local before = references()
  local answer = change()
  local step, counts = references() - before, uploads .. ':references'
  if step ~= 0 then
    local total = call('HINCRBY', counts, tenant_of(id), step)
    if total <= 0 then call('HDEL', counts, tenant_of(id)) end
    if step > 0 then
      local memory = tonumber(string.match(call('INFO', 'memory'), '\nmaxmemory:(%d+)') or 0)
      answer.tooMany = total > math.min(1000000, memory > 0 and memory / 10 / 100 or math.huge) or nil
    end
  end
  return answer
end

local function release(id)
  return counting(id, function()
    drop_references(key_of(id), tenant_of(id), 2000)
    if call('EXISTS', key_of(id)) == 1 then return {more = true} end
    call('ZREM', uploads, id)
    call('ZREM', uploads .. ':named', id)
    return {more = false}
  end)
end

function stages.hold()
  local key, tenant, sizes, missing = key_of(args.id), tenant_of(args.id), PREFIX .. 'chunk-sizes', {}
  local function is_own(digest) return call('HEXISTS', tenant_key(tenant), digest) == 1 end
  return counting(args.id, function()
    for _, blob in ipairs(args.blobs) do
      local refusal = not (is_own(blob.digest) and is_stored(blob.digest)) and lack_of_room(tenant)
      if refusal then return refusal end
      store_blob(blob)
      reference(key, tenant, blob.digest)
      call('HSET', sizes, blob.digest, args.size)
    end
    for _, digest in ipairs(args.digests) do
      if is_stored(digest) and (not args.ownOnly or (is_own(digest) and call('HEXISTS', sizes, digest) == 1)) then
        reference(key, tenant, digest)
      else
        missing[#missing + 1] = digest
      end
    end
    if call('EXISTS', key) == 1 then
      call('ZADD', uploads, NOW + args.keepMs, args.id)
      if args.named then call('ZADD', uploads .. ':named', NOW, args.id) end
    end
    return {missing = missing}
  end)
end

function stages.release() return release(args.id) end

-- One that has expired, or else a named one that was last used by `args.before`.
function stages.expire()
  local function first(key, time) return call('ZRANGE', key, '-inf', time, 'BYSCORE', 'LIMIT', 0, 1)[1] end
  local id = first(uploads, NOW) or (args.before and first(uploads .. ':named', args.before))
  if id then release(id) end
  return {more = id ~= nil and id ~= false}
end

return reply(stages[args.stage]())
