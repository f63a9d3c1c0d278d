-- Whether a run can afford one more call. Each call in flight reserves the mean of those that ended.

local EPSILON = 1e-9

local function dollars(amount) return string.format('$%.4g', amount) end
local function tokens(amount) return string.format('%d tokens', amount) end

-- nil to go ahead, 'wait' until a call ends, or the reason to refuse.
local function check_limit(limit, spent, sample, in_flight, held_back, show)
  if not limit then return nil end
  local mean = sample.calls > 0 and sample.sum / sample.calls or 0
  local fits = spent < limit and spent + (in_flight + 1 + held_back) * mean <= limit + EPSILON
  if in_flight > 0 then return (sample.calls == 0 or not fits) and 'wait' or nil end
  if fits then return nil end
  local later = held_back > 0 and ', and ' .. held_back .. ' more must follow this one' or ''
  return show(spent) .. ' of ' .. show(limit) .. ' is spent. The next would cost about ' .. show(mean) .. later .. '.'
end

local function check_totals(run, step, costs, token_counts, in_flight)
  if run.unmeasured then return run.unmeasured, 'budget_unmeasurable' end
  return check_limit(run.budget.usd, run.usage.costUsd or 0, costs, in_flight, step.hold, dollars)
    or check_limit(run.budget.tokens, budget_tokens(run.usage), token_counts, in_flight, step.hold, tokens),
    'budget_exceeded'
end

local function calls_in_flight(run) return call('SCARD', run_key(run, 'paying')) end

local function check_budget(run, step)
  -- An item is weighed whole, so that a budget ends with finished items and not with many begun.
  if step.stage == 'item' then return check_totals(run, step, run.itemCosts, run.itemTokens, open_items(run)) end
  if not step.paid or not next(run.budget) then return nil end
  if run.dailyUsd and spent_today(run.token) >= run.dailyUsd then
    return "Token '" .. run.token .. "' has spent its " .. dollars(run.dailyUsd) .. ' for today.', 'budget_exceeded'
  end
  local verdict, class = check_totals(run, step, run.costs, run.tokens, calls_in_flight(run))
  if verdict then return verdict, class end
  local node = get_node(run, step.node)
  local own = {sum = node.cost or 0, calls = node.pricedCalls or 0}
  verdict = step.packet and check_limit(run.budget.perPacketUsd, own.sum, own, 0, 0, dollars)
  return verdict and 'For this packet, ' .. verdict, 'budget_exceeded'
end

-- The same for a call of an item, against its batch's limits.
local function check_batch(batch, step)
  local in_flight = calls_in_flight(batch)
  if batch.maxParallel and in_flight >= batch.maxParallel then return 'wait' end
  return check_totals(batch, step, batch.costs, batch.tokens, in_flight)
end

-- A failure that used nothing says nothing about what a call costs.
local function sample_call(run, step, attempt, answered)
  local usage = attempt.usage
  local function add(sample, amount)
    if not amount or not (answered or amount > 0) then return false end
    sample.sum, sample.calls = sample.sum + amount, sample.calls + 1
    return true
  end
  for _, owner in ipairs({run, batch_of(run)}) do
    if usage and usage.complete then
      add(save(owner).tokens, budget_tokens(usage))
      if add(owner.costs, usage.costUsd) and owner == run then
        local node = save(get_node(run, step.node))
        node.pricedCalls = (node.pricedCalls or 0) + 1
      end
    end
    local budget = owner.budget
    local unpriced = (budget.usd or budget.perPacketUsd) and not (usage and usage.costUsd)
    if attempt.status == 'completed' and (unpriced or (budget.tokens and not usage)) then
      save(owner).unmeasured = 'A completed call of ' .. run.names[attempt.cap] .. ' reported no ' ..
        (unpriced and 'cost' or 'usage') .. ', so the budget cannot be measured. ' ..
        'Have the model report its usage, give it a price, or submit the job without a budget.'
      add_notices(owner, {owner.unmeasured})
    end
  end
end
