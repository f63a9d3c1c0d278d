-- Ask for the delivery of runs that exist.

for _, put in ipairs(args.puts) do
  if not get_live_run(put.run) then return reply({gone = put.run}) end
end
for _, put in ipairs(args.puts) do deliveries.put(get_run(put.run), put.chain, put.asking) end
return reply({})
