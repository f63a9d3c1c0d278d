-- End a run and stop its attempts. Finished work is kept for `resume`.

local run = get_run(args.run)
if not run then return reply({unknown = true}) end
if not run.finishedAt then
  end_run(run, 'cancelled', {code = 'cancelled', message = 'The run was cancelled.', resumable = true}, 'Cancelled.')
end
return reply({})
