-- What is kept across runs: the lists of runs, spend by day, and counters for metrics.

local DAY_MS = 24 * 3600 * 1000
local TODAY = math.floor(NOW / DAY_MS)
local USAGE_SUMS = {'inputTokens', 'cachedInputTokens', 'cacheWriteTokens', 'outputTokens', 'costUsd'}

local function index_key(name) return PREFIX .. 'runs:' .. name end

-- A run is listed as open, or under the status that it ended with. Its batch stands for an item.
local function list_under(run, status)
  if run.batch and status ~= 'open' then return call('ZREM', index_key('items:open'), run.id) end
  if run.batch then return call('ZADD', index_key('items:open'), run.submittedAt, run.id) end
  if run.shelf then call('ZREM', index_key('status:' .. run.shelf), run.id) end
  call('ZADD', index_key('status:' .. status), run.submittedAt, run.id)
  save(run).shelf = status
end

local function spend_key(kind, day) return PREFIX .. kind .. ':' .. (day or TODAY) end

-- Of one call's usage. `Usage.lacks_price` must agree.
local function lacks_price(usage)
  if not usage.complete then return false end
  local used = usage.inputTokens + usage.cachedInputTokens + usage.cacheWriteTokens + usage.outputTokens
  return usage.unpriced or used > 0 and not usage.costUsd
end

local function counters_of(model)
  local key = PREFIX .. 'counters'
  return save(load(key, model) or create(key, model, {model = model, usage = {}, attempts = {}}))
end

local function count_attempt(attempt)
  local counts, class = counters_of(attempt.model).attempts, attempt.errorClass or 'none'
  counts[class] = (counts[class] or 0) + 1
end

-- An attempt's usage can arrive after it was stopped or reaped, even on the next day.
-- `attempt.counted` is what the totals of the day `attempt.countedOn` already hold.
local function count_usage(run, attempt)
  local number = attempt.countedOn or TODAY
  local key, field = spend_key('spend', number), run.tenant .. ' ' .. attempt.model
  local day = save(load(key, field) or create(key, field, {tenant = run.tenant, model = attempt.model, calls = 0, measured = 0, usage = {}}))
  local usage, before = attempt.usage or {}, attempt.counted or {}
  local on_account = accounts.day_of(attempt, number)
  for _, row in ipairs({day, on_account}) do
    if not attempt.counted then row.calls = row.calls + 1 end
    if usage.complete and not before.complete then row.measured = row.measured + 1 end
    if lacks_price(usage) then row.usage.unpriced = true end
  end
  for _, total in ipairs({day.usage, on_account.usage, counters_of(attempt.model).usage}) do
    for _, name in ipairs(USAGE_SUMS) do
      if usage[name] then total[name] = (total[name] or 0) + math.max(0, usage[name] - (before[name] or 0)) end
    end
  end
  save(attempt).counted = not attempt.reported and usage or nil
  attempt.countedOn = attempt.counted and number
end

-- Over the days that an estimate looks back on. nil if no call had a cost.
local function mean_cost_of(tenant, model)
  local usd, calls = 0, 0
  for number = TODAY - 29, TODAY do
    local day = load(spend_key('spend', number), tenant .. ' ' .. model)
    if day and day.usage.costUsd then usd, calls = usd + day.usage.costUsd, calls + day.measured end
  end
  return calls > 0 and usd / calls or nil
end

-- As calls go, so that a token's running calls count against its day.
local function charge_token(token, usd)
  call('HINCRBYFLOAT', spend_key('token-spend'), token, usd)
  call('EXPIRE', spend_key('token-spend'), 2 * DAY_MS / 1000)
end

local function spent_today(token) return tonumber(call('HGET', spend_key('token-spend'), token) or 0) end
