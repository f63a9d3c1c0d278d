-- Transcripts. An attempt's index names its pages, which are bulk. Entries that are in no page yet stand beside it.

local transcripts = {}

do
  local BYTES_OF_A_FIELD = 100

  -- How many entries it has in pages, and in all.
  local function extent(stored)
    local index = cjson.decode(stored or '{"ends":[],"total":0}')
    return index.ends[#index.ends] or 0, index.total
  end

  -- Without a value, the field goes.
  local function set(run, field, value)
    local key = run_key(run, 'transcripts')
    local before = call('HSTRLEN', key, field)
    if value then call('HSET', key, field, value) else call('HDEL', key, field) end
    local more = (value and #value + BYTES_OF_A_FIELD or 0) - (before > 0 and before + BYTES_OF_A_FIELD or 0)
    save(run).transcriptBytes = (run.transcriptBytes or 0) + more
  end

  function transcripts.total(run, attempt)
    return select(2, extent(call('HGET', run_key(run, 'transcripts'), attempt.id) or nil))
  end

  -- `entries` are the last of those that `index` counts.
  function transcripts.put(run, attempt, index, entries)
    local was_paged, had = extent(call('HGET', run_key(run, 'transcripts'), attempt.id) or nil)
    local paged, total = extent(index)
    for number = was_paged, math.min(had, paged) - 1 do set(run, attempt.id .. ' ' .. number) end
    for place, entry in ipairs(entries) do set(run, attempt.id .. ' ' .. (total - #entries + place - 1), entry) end
    set(run, attempt.id, index)
  end

  function transcripts.drop(run)
    if call('UNLINK', run_key(run, 'transcripts')) == 1 then save(run).transcriptBytes = nil end
  end
end
