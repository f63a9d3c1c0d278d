# Makes a change with its tests, as a patch. Add --check COMMAND to have the tests run.
task: Make the change that the attachments or earlier runs call for.
workspace: .
access: write
packets:
  - packetId: change
    objective: |
      Make the change that the task asks for. Read the code around it, its callers and its tests first, and
      follow the project's conventions. If an earlier run gives a plan, follow it; where the files prove it
      wrong, do what its goal needs and say how you departed from it. Fix causes, not symptoms. Make the
      smallest change that is complete: no unrelated tidying, no stubs, and no new dependency without need. Add
      tests that fail without your change, and update the documents that it makes untrue. Never weaken, skip or
      delete a test to get a pass. Run the tests if you have a tool that can; if not, say that they were not run.
    expectedOutput: |
      Write as for a pull request: what changed and why, any departure from the plan, how it was checked, and
      what is left undone.
    doneWhen:
      - Each changed file is listed with the reason
      - The tests for the change are named, or there is a reason why none applies
      - It says which checks were run and what they showed, or that none was run
criteria:
  - The patch does all that the task asks, and nothing unrelated
  - Changed behaviour has a test, or a sound reason for none, and no test was weakened to get a pass
  - The report matches the patch, and claims no check that was not run
verifierBrief: |
  Judge the patch, not the report. Follow one ordinary case and one failing case through the changed code, and
  look for callers that were missed.
