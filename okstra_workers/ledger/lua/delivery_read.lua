-- The deliveries of some runs, each given once, by its holder. Reads only.

local holders, found, frozen = {}, {}, {}
for _, id in ipairs(args.runs) do
  local run = get_run(id)
  local delivery = run and (args.chain and deliveries.find(run, args.chain) or deliveries.of(run))
  if delivery then
    holders[id], found[delivery.id] = delivery.id, found[delivery.id] or deliveries.described(delivery)
  end
  frozen[id] = run and run.frozenDelivery
end
return reply({holders = holders, found = found, frozen = frozen})
