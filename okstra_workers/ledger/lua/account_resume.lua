-- Lift the pauses of `args.accounts`, and of `args.models`: pairs of an account and a vendor's model.

local lifted = accounts.lift(function(limit)
  for _, account in ipairs(args.accounts) do
    if limit.name == account then return true end
  end
  for _, pair in ipairs(args.models) do
    if limit.name == pair[1] and limit.model == pair[2] then return true end
  end
end)

-- Only a worker can send a step out, and each serves one scope.
local woken = {}
for _, id in ipairs(lifted[1] and call('ZRANGE', PREFIX .. 'pulses', 0, -1) or {}) do
  local scope = get_worker(id).scope
  if not woken[scope] then wake_a_worker({scope = scope, id = ''}) end
  woken[scope] = true
end
return reply({lifted = lifted})
