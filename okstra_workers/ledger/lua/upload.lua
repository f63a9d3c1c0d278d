-- An upload keeps chunks ahead of the run that will need them, until it is released or expires.
--   hold      keeps `args.blobs`, and those of `args.digests` that are here; says which are not
--   release   gives all up

local uploads = PREFIX .. 'uploads'

local function key_of(id) return PREFIX .. 'upload:' .. id .. ':chunks' end
local function tenant_of(id) return string.match(id, '^%S+ (.*)$') end

local function release(id)
  drop_references(key_of(id), tenant_of(id), call('SCARD', key_of(id)))
  call('ZREM', uploads, id)
  call('ZREM', PREFIX .. 'uploads:named', id)
end

local stages = {}

function stages.hold()
  local key, tenant, missing = key_of(args.id), tenant_of(args.id), {}
  for _, blob in ipairs(args.blobs) do
    local refusal = call('SISMEMBER', key, blob.digest) == 0 and lack_of_room(tenant)
    if refusal then
      if blob.name and object_of(blob.digest) ~= blob.name then discard(blob.name) end
      return refusal
    end
    store_blob(blob)
    reference(key, tenant, blob.digest)
  end
  for _, digest in ipairs(args.digests) do
    if is_stored(digest) and (not args.ownOnly or call('HEXISTS', tenant_key(tenant), digest) == 1) then
      reference(key, tenant, digest)
    else
      missing[#missing + 1] = digest
    end
  end
  if call('EXISTS', key) == 1 then
    call('ZADD', uploads, NOW + args.keepMs, args.id)
    if args.named then call('ZADD', PREFIX .. 'uploads:named', NOW, args.id) end
  end
  return {missing = missing}
end

function stages.release()
  release(args.id)
  return {}
end

-- One that has expired, or else a named one that was last used by `args.before`.
function stages.expire()
  local function first(key, time) return call('ZRANGE', key, '-inf', time, 'BYSCORE', 'LIMIT', 0, 1)[1] end
  local id = first(uploads, NOW) or (args.before and first(PREFIX .. 'uploads:named', args.before))
  if id then release(id) end
  return {more = id ~= nil and id ~= false}
end

return reply(stages[args.stage]())
