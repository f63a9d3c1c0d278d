-- Accounts: the limits that pause them, how much of their plans is used, and what their calls have used.
--
-- A limit is on a whole account, or on one vendor's `model` there. It is the vendor's own, or with `overage` ours,
-- which only keeps calls from being charged beyond the plan. Each of the four has its own back-off and probe.

local accounts = {}
do
  local LIMITS, WINDOWS, USES = PREFIX .. 'accounts', PREFIX .. 'plan-windows', PREFIX .. 'account-uses'
  local PROBE_MS = 30 * 1000
  local FIRST_PAUSE_MS, LONGEST_PAUSE_MS = 2000, 10 * 60 * 1000
  -- How long a report with no reset is believed. To probe for overage is to pay, so it gets no short back-off.
  local UNDATED_MS = 3600 * 1000
  local SAME_RESET_MS = 60 * 1000
  local DAY_MS, DAYS_KEPT = 24 * 3600 * 1000, 7

  local function all(key)
    local records = {}
    for index, field in ipairs(call('HKEYS', key)) do records[index] = load(key, field) end
    return ipairs(records)
  end

  -- The vendor's limit on a whole account is under the account's name, as in format 1.
  local function field_of(account, model, overage)
    return account .. (model and '\nmodel ' .. model or '') .. (overage and '\noverage' or '')
  end

  local vendor_models = {}
  local function vendor_model(cap)
    vendor_models[cap] = vendor_models[cap] or call('HGET', PREFIX .. 'vendor-models', cap)
    return vendor_models[cap] or nil
  end

  local has_limits -- Most scripts find none at all.
  local function limits_on(account, cap)
    if has_limits == nil then has_limits = call('EXISTS', LIMITS) == 1 end
    if not has_limits then return ipairs({}) end
    local limits, model = {}, vendor_model(cap)
    for _, overage in ipairs({false, true}) do
      limits[#limits + 1] = load(LIMITS, field_of(account, nil, overage))
      limits[#limits + 1] = model and load(LIMITS, field_of(account, model, overage))
    end
    return ipairs(limits)
  end

  local function is_over(limit) return limit.probedAt and NOW >= limit.probedAt + PROBE_MS end
  local function holds(limit) return not is_over(limit) and (NOW < limit.ends or limit.probe) end

  -- The workers whose own configuration lets the capability run into overage.
  function accounts.spenders_key(scope, cap, account) return scope_key(scope, 'overage:' .. cap .. ':' .. account) end

  function accounts.may_spend(scope, cap, account, worker_id)
    return call('SISMEMBER', accounts.spenders_key(scope, cap, account), worker_id) == 1
  end

  function accounts.join(worker)
    for cap, model in pairs(worker.vendorModels) do
      call('HSET', PREFIX .. 'vendor-models', cap, model)
      create(PREFIX .. 'last-offers', cap, {account = worker.offers[cap], allowOverage = worker.allowOverage[cap]})
    end
    for cap in pairs(worker.allowOverage) do
      call('SADD', accounts.spenders_key(worker.scope, cap, worker.offers[cap]), worker.id)
    end
  end

  function accounts.subject(limit)
    return (limit.model and "Model '" .. limit.model .. "' on account '" or "Account '") .. limit.name .. "'"
  end

  -- A vendor's words may quote the call that met the limit. With no `tenant`, the reader sees all.
  function accounts.seen_by(tenant, limit)
    if not (tenant and limit.tenant) or tenant == limit.tenant then return limit end
    local shown = {}
    for name, value in pairs(limit) do shown[name] = value end
    shown.message, shown.tenant = "Another tenant's call met the limit.", nil
    return shown
  end

  -- Of the limits that hold the capability back, the one that ends last; and the same among the vendor's alone.
  function accounts.pauses_of(account, cap)
    local last, vendors
    for _, limit in limits_on(account, cap) do
      if holds(limit) and (not last or limit.ends > last.ends) then
        last = limit
        if not limit.overage then vendors = limit end
      end
    end
    return last, vendors
  end

  -- The pause that the last worker to offer the capability would meet, if it came back.
  function accounts.pause_of_last_offer(cap)
    local offer = load(PREFIX .. 'last-offers', cap)
    if not offer then return nil end
    local last, vendors = accounts.pauses_of(offer.account, cap)
    if offer.allowOverage then return vendors end
    return last
  end

  function accounts.pauses()
    local held = {}
    for _, limit in all(LIMITS) do held[#held + 1] = holds(limit) and limit or nil end
    return held
  end

  -- Once a pause is over, one call goes first.
  function accounts.reserve_probe(attempt)
    for _, limit in limits_on(attempt.account, attempt.cap) do
      if not (is_over(limit) or holds(limit)) then save(limit).probe = attempt.id end
    end
  end

  function accounts.begin_probe(attempt)
    for _, limit in limits_on(attempt.account, attempt.cap) do
      if limit.probe == attempt.id then save(limit).probedAt = NOW end
    end
  end

  function accounts.end_probe(attempt)
    for _, limit in limits_on(attempt.account, attempt.cap) do
      if limit.probe == attempt.id and holds(limit) then save(limit).probe, limit.probedAt = nil, nil end
    end
  end

  -- A call that began before a limit's end says nothing about it.
  function accounts.note_answer(attempt)
    for _, limit in limits_on(attempt.account, attempt.cap) do
      if attempt.startedAt >= limit.ends then delete(limit) end
    end
  end

  -- A reset is by the worker's clock, which Redis's may be far from.
  local function on_our_clock(ms)
    return ms and math.floor(ms + 0.5) + (math.abs(NOW - args.sentAt) > 30000 and NOW - args.sentAt or 0)
  end

  local function pause(run, step, attempt, hit)
    local model = hit.modelOnly and vendor_model(attempt.cap) or nil
    local field = field_of(attempt.account, model, hit.overage)
    local limit = load(LIMITS, field) or create(LIMITS, field, {
      name = attempt.account, model = model, overage = hit.overage, since = NOW, at = 0, ends = 0, strikes = 0,
    })
    has_limits = true
    -- Calls that were in flight together hit one limit, not one each.
    if attempt.startedAt >= limit.at then limit.at, limit.strikes = NOW, limit.strikes + 1 end
    local backoff = math.min(LONGEST_PAUSE_MS, FIRST_PAUSE_MS * 2 ^ math.min(limit.strikes - 1, 20))
    local ends = hit.resetsAt and hit.resetsAt > NOW and hit.resetsAt or NOW + backoff
    local is_news = not hit.overage or NOW >= limit.ends or ends > limit.ends + SAME_RESET_MS
    if not hit.overage or ends >= limit.ends then
      limit.errorClass, limit.message, limit.tenant = hit.class, hit.message, not hit.overage and run.tenant or nil
    end
    save(limit).ends, limit.probe, limit.probedAt = math.max(limit.ends, ends), nil, nil
    if not is_news or hit.overage and accounts.may_spend(run.scope, attempt.cap, attempt.account, attempt.worker) then return end
    local words = string.format('%s is paused for %d s.', accounts.subject(limit), math.ceil((limit.ends - NOW) / 1000))
    emit(run, 'paused', hit.overage and words .. ' ' .. limit.message or words, step)
  end

  local function avoid_overage(run, step, attempt, allowance, model_only, resets_at)
    pause(run, step, attempt, {
      overage = true, modelOnly = model_only, resetsAt = resets_at or NOW + UNDATED_MS, class = 'usage_limit',
      message = allowance .. ' is used up, and more calls could be charged as overage. '
        .. "A model goes on regardless if its worker's configuration gives it allow_overage = true.",
    })
  end

  -- `hit` is how the call ended: class, message, and perhaps resetsAt, modelOnly and avoidedOverage.
  function accounts.note_limit(run, step, attempt, hit)
    hit.resetsAt = on_our_clock(hit.resetsAt)
    if not hit.avoidedOverage then return pause(run, step, attempt, hit) end
    -- Its report of the plan has usually done this, and names the window.
    local known = load(LIMITS, field_of(attempt.account, hit.modelOnly and vendor_model(attempt.cap), true))
    if not (known and known.ends > NOW) then avoid_overage(run, step, attempt, 'The plan', hit.modelOnly, hit.resetsAt) end
  end

  -- Calls that run together report out of order. Within one period, use only grows.
  local function is_behind(window, known, attempt)
    if not known or attempt.startedAt >= known.reportedAt then return false end
    local later = window.resetsAt and known.resetsAt and window.resetsAt - known.resetsAt or 0
    if math.abs(later) > SAME_RESET_MS then return later < 0 end
    return (window.used or 0) < (known.used or 0) or known.inOverage and not window.inOverage
  end

  local function note_window(run, step, attempt, report, any_full)
    local window = {
      account = attempt.account, window = report.window, vendorModel = report.modelOnly and vendor_model(attempt.cap) or nil,
      used = report.used, inOverage = report.inOverage, reportedAt = NOW,
      resetsAt = on_our_clock(report.resetsAt and report.resetsAt * 1000),
    }
    if window.resetsAt and window.resetsAt <= NOW then
      -- It has reset since the call was told, unless the call was in overage long after that time.
      if not window.inOverage or window.resetsAt > attempt.startedAt - SAME_RESET_MS then return end
      window.resetsAt = nil
    end
    local field = field_of(window.account, window.vendorModel) .. '\n' .. window.window
    if is_behind(window, load(WINDOWS, field), attempt) then return end
    create(WINDOWS, field, window)
    -- A window with room is not to blame for overage if another is full.
    if (window.used or 0) >= 1 or window.inOverage and not (window.used and any_full) then
      avoid_overage(run, step, attempt, "The plan's " .. window.window .. ' window', report.modelOnly, window.resetsAt)
    end
  end

  -- A call repeats its last report in each heartbeat and in its result. Only what has changed is news.
  function accounts.note_plan(run, step, attempt, reports)
    local told, any_full = attempt.planTold or {}, false
    for _, report in ipairs(reports or {}) do any_full = any_full or (report.used or 0) >= 1 end
    for _, report in ipairs(reports or {}) do
      local content = cjson.encode({report.used or false, report.resetsAt or false, report.inOverage})
      if told[report.window] ~= content then
        told[report.window], save(attempt).planTold = content, told
        note_window(run, step, attempt, report, any_full)
      end
    end
    if attempt.reported then attempt.planTold = nil end
  end

  function accounts.windows()
    local current = {}
    for _, window in all(WINDOWS) do
      if NOW < (window.resetsAt or window.reportedAt + UNDATED_MS) then current[#current + 1] = window end
    end
    return current
  end

  -- One day's totals of the attempt's model on its account, to add to.
  function accounts.day_of(attempt, number)
    local model, today = vendor_model(attempt.cap) or attempt.model, math.floor(NOW / DAY_MS)
    local field = field_of(attempt.account, model) .. '\n' .. attempt.model
    local use = save(load(USES, field)
      or create(USES, field, {account = attempt.account, name = attempt.model, vendorModel = model, days = {}}))
    for day in pairs(use.days) do
      if tonumber(day) <= today - DAYS_KEPT then use.days[day] = nil end
    end
    use.days[tostring(number)] = use.days[tostring(number)] or {calls = 0, measured = 0, usage = {}}
    return use.days[tostring(number)]
  end

  function accounts.uses()
    local recent = {}
    for _, use in all(USES) do
      local days = {}
      for day, totals in pairs(use.days) do
        totals.age = math.floor(NOW / DAY_MS) - tonumber(day)
        if totals.age < DAYS_KEPT then days[#days + 1] = totals end
      end
      if days[1] then recent[#recent + 1] = {account = use.account, name = use.name, vendorModel = use.vendorModel, days = days} end
    end
    return recent
  end

  -- Forgets the limits that are `chosen`, with their back-off. Gives those that were holding calls back.
  function accounts.lift(chosen)
    local lifted = {}
    for _, limit in all(LIMITS) do
      if chosen(limit) then
        lifted[#lifted + 1] = holds(limit) and limit or nil
        delete(limit)
      end
    end
    return lifted
  end

  function accounts.shift_times(shift)
    for _, limit in all(LIMITS) do shift(limit, 'since', 'at', 'ends', 'probedAt') end
    for _, window in all(WINDOWS) do shift(window, 'resetsAt', 'reportedAt') end
  end
end
