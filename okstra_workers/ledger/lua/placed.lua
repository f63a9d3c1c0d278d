-- Whether `finish` would know a ticket's step.

return reply({placed = find_or_await_step(get_live_run(args.ticket.run), args.ticket) ~= nil})
