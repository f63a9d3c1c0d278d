# Decides whether finished work meets its requirements. Apply its patch first.
task: Decide whether the workspace meets the requirements in the attachments or earlier runs.
packets:
  - packetId: requirements
    objective: |
      The task names work that is said to be finished. Do not repair it. List each requirement from the task,
      the attachments and earlier runs, and check it against the files as they are now. An implementer's report
      is a claim, not evidence. Follow each behaviour from its entry point, since code that nothing calls meets
      no requirement. Find the test that covers it, and ask whether that test could fail. A test that you read
      has not been run. Mark each requirement met, unmet or unverified. If the change is not in the files at
      all, say that first.
    doneWhen:
      - Every requirement is marked met, unmet or unverified, with evidence or the reason for none
  - packetId: regressions
    objective: |
      The task names work that is said to be finished. Do not repair it. Look for what it broke or left behind:
      callers that were not updated, changed formats and defaults, missing migrations, unhandled failures,
      weakened or skipped tests, stubs, debugging code, secrets, and documents that are now untrue. Say for each
      whether it should stop a release. Keep apart what was already there.
    doneWhen:
      - Each problem has its evidence and its consequence, or there is said to be none
      - What was examined and what was not is stated
criteria:
  - Every requirement has a status, and none is met on the strength of a report alone
  - The decision follows from the statuses and the blockers
  - Each fact has evidence that shows it, and no inference or guess is listed as a fact
synthesisBrief: |
  Reject if any requirement is unmet or there is a blocker. Otherwise the decision is inconclusive if any
  requirement is unverified, or if none was found. Accept only when all are met.
verifierBrief: |
  You judge the assessment, not the work that it assesses. A well-founded "reject" passes.
outputSchema:
  type: object
  additionalProperties: false
  required: [decision, summary, requirements, blockers, facts, inferences, unknowns]
  properties:
    decision: {enum: [accept, reject, inconclusive]}
    summary: {type: string, description: "The reason for the decision."}
    requirements:
      description: Every one, met or not.
      type: array
      items:
        type: object
        additionalProperties: false
        required: [requirement, status, evidence]
        properties:
          requirement: {type: string}
          status: {enum: [met, unmet, unverified]}
          evidence: {type: string}
    blockers:
      description: What should stop a release.
      type: array
      items:
        type: object
        additionalProperties: false
        required: [problem, evidence]
        properties:
          problem: {type: string}
          evidence: {type: string}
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
