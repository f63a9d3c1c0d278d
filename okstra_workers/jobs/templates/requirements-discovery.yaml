# Turns a request into testable requirements, and finds what must be decided first.
task: Work out the requirements of the request in the attachments or earlier runs.
packets:
  - packetId: today
    objective: |
      The task is a request. Do not carry it out, and do not design a solution. Establish how things stand
      today in the part that it touches: what users can do, who calls it, what data and formats it keeps, and
      what the tests and documents promise. Note what already meets part of the request, and what the request
      would break. Where code and documents disagree, report both. If you have no files, say so, and keep to
      what the request itself states.
    doneWhen:
      - Each statement about today's behaviour cites path:line or quotes its source
      - What was looked for and not found is listed
  - packetId: requirements
    needs: [today]
    objective: |
      Write the requirements. Start from the problem that the requester has, which may differ from the solution
      that they name. Give each requirement one observable behaviour and a check that someone else could run.
      Cover bad input, failure, permissions, existing data and compatibility where they apply. Mark which ones
      the requester stated and which you derived, and do not add wishes of your own. Where two readings lead to
      different work, do not choose silently: give the question, the options and the one you recommend. Leave
      out questions that the files answer.
    doneWhen:
      - Each requirement has an acceptance check, and is marked as stated or derived
      - Each open decision has its options and a recommendation, or there is said to be none
criteria:
  - Every part of the request is covered by a requirement, an open decision or a stated exclusion
  - Each requirement says what must be observable, and has a check that could fail
  - Each fact has evidence that shows it, and no inference or guess is listed as a fact
synthesisBrief: |
  Write for someone who will plan the work and has not seen the handoffs. Put first the decisions that change
  the scope most. A recommendation is not a decision: keep it out of the requirements.
outputSchema:
  type: object
  additionalProperties: false
  required: [summary, requirements, outOfScope, decisions, facts, inferences, unknowns]
  properties:
    summary: {type: string, description: "The problem and the wanted outcome."}
    requirements:
      description: One behaviour each.
      type: array
      items:
        type: object
        additionalProperties: false
        required: [id, statement, source, acceptance]
        properties:
          id: {type: string, description: "R1, R2..."}
          statement: {type: string}
          source: {enum: [stated, derived]}
          acceptance: {type: string}
    outOfScope: {type: array, items: {type: string}}
    decisions:
      description: What only the requester can settle.
      type: array
      items:
        type: object
        additionalProperties: false
        required: [question, options, recommendation]
        properties:
          question: {type: string}
          options: {type: array, items: {type: string}}
          recommendation: {type: string}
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
