-- Before objects are written: says which of them are needed, and notes their names.

local WRITING_MS = 3600 * 1000

if call('HGET', PREFIX .. 'store', 'id') ~= (args.fleet or call('HGET', PREFIX .. 'store', 'id')) then return reply({otherFleet = true}) end
local needed = {}
for digest, name in pairs(args.names) do
  if not is_stored(digest) then
    call('ZADD', PREFIX .. 'discarded', NOW + WRITING_MS, name)
    needed[#needed + 1] = digest
  end
end
return reply({needed = needed})
