# Reviews code for defects, and checks each finding before it is reported. With --base, a branch's changes.
task: Review the changes for defects, if a diff is given, and else the files.
packets:
  - packetId: correctness
    objective: |
      Review what the task names for wrong behaviour: boundaries and empty input, error paths, ordering and
      concurrency, leaked resources, lost data, broken callers, and tests that cannot fail. For each finding,
      give the input or sequence that triggers it and what then goes wrong. Leave out style, and whatever a
      formatter or linter would say. Finding nothing is a valid result: do not pad.
    doneWhen: &found
      - Each finding has its place, its trigger and its consequence, or there is said to be none
      - What was read and what was not is stated
  - packetId: security
    objective: |
      Review what the task names for security. Find where untrusted input enters, and follow it to queries,
      commands, paths, templates and outgoing requests. Check who may do what, how secrets are kept and logged,
      and what is unbounded. Report a weakness only with who could use it and what they would gain. General
      advice is not a finding, and finding nothing is a valid result.
    doneWhen: *found
  - packetId: confirm
    needs: [correctness, security]
    objective: |
      Try to refute each finding, as the code's author would. Read the place and its callers yourself, and look
      for the check, type or invariant that makes it harmless. Merge findings that share a cause. Rate those
      that stand: high for lost data, a breach or a broken main path; medium for wrong behaviour in a plausible
      case; low for the rest. Give the smallest fix for each.
    doneWhen:
      - Each finding is confirmed, refuted or left open, with the reason
criteria:
  - Each finding has a place, a concrete trigger and a severity that its consequence justifies
  - No refuted finding is reported, and what was not reviewed is named
  - Each fact has evidence that shows it, and no inference or guess is listed as a fact
synthesisBrief: |
  List confirmed findings only, the most severe first. One that was left open is an inference or an unknown,
  and so is any part that nobody read.
verifierBrief: |
  You judge the review, not the code. A sound review passes whether it finds much or nothing.
outputSchema:
  type: object
  additionalProperties: false
  required: [summary, findings, facts, inferences, unknowns]
  properties:
    summary: {type: string, description: "What was reviewed, and what matters most."}
    findings:
      description: Confirmed defects.
      type: array
      items:
        type: object
        additionalProperties: false
        required: [severity, location, summary, trigger, fix]
        properties:
          severity: {enum: [high, medium, low]}
          location: {type: string, description: "path:line"}
          summary: {type: string}
          trigger: {type: string}
          fix: {type: string}
    facts:
      description: What was seen at first hand. Nothing that was only deduced.
      type: array
      items:
        type: object
        additionalProperties: false
        required: [statement, evidence]
        properties:
          statement: {type: string}
          evidence: {type: string, minLength: 1, description: "A path:line, or a quotation with its source."}
    inferences:
      description: What follows from the facts, but was not itself seen.
      type: array
      items:
        type: object
        additionalProperties: false
        required: [statement, basis, confidence]
        properties:
          statement: {type: string}
          basis: {type: string, description: The facts that it rests on.}
          confidence: {enum: [high, medium, low]}
    unknowns:
      description: What matters and could not be settled.
      type: array
      items:
        type: object
        additionalProperties: false
        required: [question, reason]
        properties:
          question: {type: string}
          reason: {type: string, minLength: 1, description: "Why it is open, and what would settle it."}
