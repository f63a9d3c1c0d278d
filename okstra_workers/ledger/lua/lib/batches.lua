-- Batches. Each item is a step of the batch that starts a run of its own, and is `delegated` until that ends.
-- The batch holds the one budget and maxParallel, so it counts its items' calls as its own.

local function batch_of(run) return run.batch and get_run(run.batch) end

-- What keeps the run from beginning `step`, or without one from making its next page. An item needs the room that a
-- new job does. A large run stops short of that, so that others can still submit. Work that has begun goes on.
local function lack_of_room_for(run, step)
  local is_large = run.unmade or run.packets.total > PAGE_STEPS
  if step and step.stage ~= 'item' then
    local node = is_large and not step.started and get_node(run, step.node)
    if not (node and node.packet and node.generation == 1) then return nil end
  end
  local room = (batch_of(run) or run).room or {fullAt = 0.8} -- format 1 kept none
  local level = room.fullAt - (is_large and 0.1 or 0)
  local lack = lack_of_room(run.tenant, setmetatable({fullAt = level}, {__index = room}))
  if lack then lack.level = level end
  return lack
end

local function open_items(batch)
  return (batch.count.running or 0) + (batch.count.undecided or 0) + (batch.count.delegated or 0)
end

-- An item that waited for its batch's budget or maxParallel may now go on.
local function unpark_batch(batch)
  for _, id in ipairs(call('SMEMBERS', run_key(batch, 'stalled'))) do unpark(get_run(id)) end
  call('DEL', run_key(batch, 'stalled'))
  unpark(batch)
end

local function report_item(batch, step, item)
  local state = cjson.decode(call('HGET', run_key(item, 'head'), 'state'))
  local ending = {run = item.id, failure = item.failure}
  for _, name in ipairs({'output', 'data'}) do
    if state[name] ~= cjson.null then ending[name] = state[name] end
  end
  await_decision(batch, step, cjson.encode({item = ending}))
  step.answered = nil
end

local function delegate(batch, step)
  local item = step.child and get_run(step.child)
  -- The batch was stopped before its item could start, or together with it.
  if not item or batch.finishedAt or item.batchEpoch ~= batch.epoch and item.failure then
    return move(batch, step, 'ready')
  end
  if item.finishedAt then report_item(batch, step, item) else move(batch, step, 'delegated') end
end

local function item_ended(item)
  local batch = save(batch_of(item))
  local step = get_step(batch, item.batchStep)
  call('SREM', run_key(batch, 'open-items'), item.id)
  if item.status ~= 'cancelled' and item.measured > 0 then
    local used = {itemCosts = item.usage.costUsd, itemTokens = item.usage.inputTokens + item.usage.cacheWriteTokens + item.usage.outputTokens}
    for name, amount in pairs(used) do batch[name].sum, batch[name].calls = batch[name].sum + amount, batch[name].calls + 1 end
  end
  if step.state ~= 'delegated' then return end
  if batch.finishedAt then return move(batch, step, 'ready') end
  report_item(batch, step, item)
  wake_a_worker(batch)
end

local function item_opened(item, batch)
  save(item).batchEpoch = batch.epoch
  local step = get_step(batch, item.batchStep)
  if batch.deliversBy and not step.child then save(batch).deliveries.begun = (batch.deliveries.begun or 0) + 1 end
  save(step).child = item.id
  call('SADD', run_key(batch, 'open-items'), item.id)
  told.pass_on(batch, item)
end
