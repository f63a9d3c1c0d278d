-- What a run's budgets have left for a call that is running, and whether they can afford one more.
--
-- A try that runs beside others is charged to its packet's node, `rivalOf`. All but the first are `spare`.

local EPSILON = 1e-9

local function dollars(amount) return string.format('$%.4g', amount) end
local function tokens(amount) return string.format('%d tokens', amount) end

local function spent_by(run) return run.usage.costUsd or 0 end

-- An item is bound by its batch's.
local function grant_default(run, default)
  if not default or run.batch or run.resumedUsd then return end
  default.limit = spent_by(run) + default.usd
  save(run).defaultBudget = default
end

-- Every limit on a step, the widest first. `spent` includes what running calls have used so far.
-- A limit with an `owner` is weighed against that run's calls so far and in flight.
local function limits_on(run, step)
  local whole, limits = batch_of(run) or run, {}
  local function add(kind, limit, spent, owner)
    if limit then limits[#limits + 1] = {kind = kind, limit = limit, spent = spent, owner = owner} end
  end
  if run.dailyUsd then add('dailyUsd', run.dailyUsd, spent_today(run.token)) end
  add('usd', whole.budget.usd, spent_by(whole), whole)
  add('tokens', whole.budget.tokens, budget_tokens(whole.usage), whole)
  local default = whole.defaultBudget
  -- Without a forecast nothing waits for a sample, but a spare try must not use up the last of it.
  local is_weighed = default and (default.forecast or step.spare and whole.costs.calls > 0)
  if default then add('default', default.limit, spent_by(whole), is_weighed and whole or nil) end
  if run.batch then add('perItemUsd', run.budget.usd, spent_by(run), run) end
  if step.packet and step.paid and run.budget.perPacketUsd then
    add('perPacketUsd', run.budget.perPacketUsd, get_node(run, step.rivalOf or step.node).cost or 0)
  end
  return limits
end

local function allowance(run, limit, usage)
  local own = usage and (limit.kind == 'tokens' and budget_tokens(usage) or usage.costUsd) or 0
  return {kind = limit.kind, limit = limit.limit, left = math.max(0, limit.limit - limit.spent + own), inItem = run.batch and true}
end

local function calls_in_flight(run) return call('SCARD', run_key(run, 'paying')) end

-- What is allowed for a try while none of its packet's has ended. The run's `sample` may be only of a planner.
local function guess_at_try(run, model, sample, in_tokens)
  local TIMES_THE_MODELS_MEAN, TIMES_THE_RUNS_MEAN, UNKNOWN_USD = 3, 10, 5
  local mean = sample.calls > 0 and sample.sum / sample.calls
  local usual = not in_tokens and mean_cost_of(run.tenant, model)
  if usual then return TIMES_THE_MODELS_MEAN * math.max(usual, mean or 0) end
  return mean and TIMES_THE_RUNS_MEAN * mean or not in_tokens and UNKNOWN_USD
end

-- The calls that ended, how many are in flight, and how many must follow. Each reserves the mean.
-- `model` is given for a step that has yet to start.
local function weighed_by(run, step, limit, model)
  local owner, in_tokens = limit.owner, limit.kind == 'tokens'
  local node, rivals = get_node(run, step.rivalOf or step.node), 0
  for _, id in ipairs(step.rivalOf and call('SMEMBERS', run_key(run, 'paying')) or {}) do
    local attempt = get_attempt(run, id)
    if attempt and get_step(run, attempt.step).rivalOf == step.rivalOf then rivals = rivals + 1 end
  end
  local is_beside_tries = model and step.spare and rivals > 0
  if limit.kind == 'perPacketUsd' then
    local guess = is_beside_tries and not node.pricedCalls and guess_at_try(run, model, run.costs)
    return {sum = guess or limit.spent, calls = guess and 1 or node.pricedCalls or 0}, rivals, 0
  end
  if not owner then return {calls = 0}, 0, 0 end
  -- An item is weighed whole, so that a budget ends with finished items and not with many begun.
  if step.stage == 'item' then return in_tokens and owner.itemTokens or owner.itemCosts, open_items(owner), step.hold end
  local unit = in_tokens and 'tokens' or 'costs'
  local sample, own = owner[unit], step.spare and node.tried and node.tried[unit]
  local mean = sample.calls > 0 and sample.sum / sample.calls
  if own and own.calls > 0 then
    mean = math.max(mean or 0, own.sum / own.calls)
  elseif is_beside_tries and (limit.kind ~= 'default' or owner.defaultBudget.forecast) then
    mean = guess_at_try(run, model, sample, in_tokens)
  end
  if not (step.spare and mean) then return sample, calls_in_flight(owner), step.hold end

  -- A spare try also leaves room for the other packets and items.
  local packets = run.packets.total - run.packets.accepted - run.packets.failed - 1 + (run.unmade and run.unmade.steps or 0)
  local items = owner ~= run and (open_items(owner) - 1) * (1 + step.hold) or 0
  return {sum = mean, calls = 1}, calls_in_flight(owner), step.hold + packets + items
end

-- `usage` is what the ledger holds of the call's own. A try that its packet can do without is stopped early.
local function allowances_of(run, step, usage)
  local allowances, node = {}, step.rivalOf and get_node(run, step.rivalOf)
  local gives_way = step.spare or node and node.hasSoundTry
  for index, limit in ipairs(limits_on(run, step)) do
    if gives_way and limit.kind ~= 'perPacketUsd' then
      local unit = limit.kind == 'tokens' and 'tokens' or 'costs'
      local own = node.tried and node.tried[unit]
      if own and own.calls > 0 then
        -- It leaves room for the calls that must follow.
        local sample, _, held_back = weighed_by(run, step, limit)
        if not limit.owner then sample, held_back = own, step.hold end
        if sample.calls > 0 then limit.spent = limit.spent + held_back * sample.sum / sample.calls end
      elseif unit == 'costs' then
        -- Until one try has ended, they may take half of what is left, so that the first can finish on the rest.
        limit.spent = limit.spent + (node.cost or 0)
      end
    end
    allowances[index] = allowance(run, limit, usage)
  end
  return allowances
end

-- nil to go ahead, 'wait' until a call ends, or the reason to refuse.
local function check_limit(run, step, limit, model)
  local sample, in_flight, held_back = weighed_by(run, step, limit, model)
  local spent, mean = limit.spent, sample.calls > 0 and sample.sum / sample.calls or 0
  local fits = spent < limit.limit and spent + (in_flight + 1 + held_back) * mean <= limit.limit + EPSILON
  if in_flight > 0 then return (sample.calls == 0 or not fits) and 'wait' or nil end
  if fits then return nil end
  if limit.kind == 'dailyUsd' then return "'" .. run.token .. "' has spent its " .. dollars(limit.limit) .. ' for today.' end
  local show = limit.kind == 'tokens' and tokens or dollars
  local reason = show(spent) .. ' of ' .. show(limit.limit) .. ' is spent.'
  local whole = limit.owner or (limit.kind == 'default' and batch_of(run) or run)
  if whole.measured < whole.calls or (whole.usage.unpriced and show == dollars) then reason = 'At least ' .. reason end
  if mean == 0 then return reason end
  local later = held_back > 0 and ', and ' .. held_back .. ' more must follow this one' or ''
  return reason .. ' The next would cost about ' .. show(mean) .. later .. '.'
end

-- As `check_limit`, and then the limit that objects, unless the run cannot be measured.
local function check_budgets(run, step, slot)
  if not (step.paid or step.stage == 'item') then return nil end
  local batch = batch_of(run)
  if batch and batch.maxParallel and calls_in_flight(batch) >= batch.maxParallel then return 'wait' end
  local unmeasured = run.unmeasured or batch and batch.unmeasured
  if unmeasured then return unmeasured end
  local model = step.spare and get_worker(slot.worker).modelNames[slot.cap]
  for _, limit in ipairs(limits_on(run, step)) do
    local objection = check_limit(run, step, limit, model)
    if objection then return objection, allowance(run, limit) end
  end
end

-- A failure that used nothing says nothing about what a call costs.
local function sample_call(run, step, attempt, answered)
  local usage = attempt.usage
  local function add(sample, amount)
    if not amount or not (answered or amount > 0) then return false end
    sample.sum, sample.calls = sample.sum + amount, sample.calls + 1
    return true
  end
  local node = get_node(run, step.rivalOf or step.node)
  if step.rivalOf then save(node).tried = node.tried or {costs = {sum = 0, calls = 0}, tokens = {sum = 0, calls = 0}} end
  -- A dear spare try must not raise the forecast by which the verifier is then refused.
  local samples = step.spare and {} or {save(run), run.batch and save(batch_of(run))}
  if step.rivalOf then table.insert(samples, 1, node.tried) end
  for index, each in ipairs(usage and usage.complete and samples or {}) do
    add(each.tokens, budget_tokens(usage))
    if add(each.costs, usage.costUsd) and index == 1 then save(node).pricedCalls = (node.pricedCalls or 0) + 1 end
  end
  for _, owner in ipairs({run, batch_of(run)}) do
    local budget, costless = owner.budget, not (usage and usage.costUsd)
    if attempt.status == 'completed' and costless and owner.defaultBudget then save(owner).defaultBudget.forecast = false end
    local unpriced = (budget.usd or budget.perPacketUsd) and costless
    if attempt.status == 'completed' and (unpriced or (budget.tokens and not usage)) then
      save(owner).unmeasured = 'A completed call of ' .. run.names[attempt.cap] .. ' reported no ' ..
        (unpriced and 'cost' or 'usage') .. ', so the budget cannot be measured. ' ..
        'Have the model report its usage, give it a price, or submit the job without a budget.'
      add_notices(owner, {owner.unmeasured})
    end
  end
end
