-- The pauses that hold, the windows of plans that are current, and the last week's use. Reads only.

return reply({pauses = accounts.pauses(), windows = accounts.windows(), uses = accounts.uses()})
