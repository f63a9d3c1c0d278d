# Sums up the runs of --inputs-from, or answers a --task about them.
task: Sum up the earlier runs.
citations: "off"  # It repeats those of the runs, whose files it does not have.
synthesize: false
packets:
  - packetId: recap
    objective: |
      Work from the earlier runs in the attachments, and from nothing else. If the task asks a question, answer
      it first and keep to it; if the runs do not answer it, say so. Otherwise write for a colleague who was
      away: where things stand now, what was found, decided and changed, and what is still open. Order it by
      importance, not by time, and name the run behind each statement. Keep each claim as sure as its run made
      it: an inference stays an inference, a plan is not work done, and the output of a run that failed or was
      not verified is marked as such. Where runs contradict each other, give both.
    doneWhen:
      - Each statement names the run that it comes from
      - Open points, contradictions and runs that did not pass are named, or there are said to be none
criteria:
  - The output answers the task from the earlier runs, or says that they do not answer it
  - It claims nothing that the runs do not support, and makes nothing surer than they did
