# Finds the cause of an error, and tries to disprove it. Changes nothing.
task: Find the cause of the error that the attachments or earlier runs describe.
packets:
  - packetId: trace
    objective: |
      The task describes an error. Do not fix it. First pin down the symptom: what was expected, what happened,
      and under which conditions. Treat the reporter's own diagnosis as one hypothesis. Then work back from
      where the error shows to the first place where a value or state goes wrong, reading each step instead of
      guessing from names. Keep the trigger apart from the defect that let it do harm. Give each cause that
      fits, and what it predicts that the others do not. Never say that you reproduced what you only read.
    doneWhen:
      - The symptom is stated apart from any explanation of it
      - Each step from cause to symptom cites path:line or quotes its source, or is marked as a gap
  - packetId: challenge
    needs: [trace]
    objective: |
      Try to disprove the leading cause. Read the cited places yourself. Does it explain every symptom, and also
      the cases that work? Look for a guard that would prevent it, and for rivals: configuration, versions,
      data, ordering and concurrency. Then say which cause stands, where else the same defect occurs, the
      smallest change that would remove it, and a test that fails today. If the evidence cannot decide, name the
      one observation that would. An honest "not determined" is a good result.
    doneWhen:
      - Each hypothesis is upheld, ruled out or left open, with the reason
      - There is a way to confirm the cause, or to tell the remaining ones apart
criteria:
  - The cause accounts for the reported symptom step by step, or is said to be undetermined
  - Other explanations were weighed, and each that is ruled out has a reason
  - Each fact has evidence that shows it, and no inference or guess is listed as a fact
synthesisBrief: |
  Lead with the cause and how sure it is. It is confirmed only if every step to the symptom was seen. Where the
  challenge and the trace still disagree, keep both views.
outputSchema:
  type: object
  additionalProperties: false
  required: [summary, cause, certainty, ruledOut, nextSteps, facts, inferences, unknowns]
  properties:
    summary: {type: string, description: "The symptom and its conditions."}
    cause: {type: string, description: "The defect, and how it leads to the symptom."}
    certainty: {enum: [confirmed, likely, undetermined]}
    ruledOut:
      description: Explanations that do not hold.
      type: array
      items:
        type: object
        additionalProperties: false
        required: [hypothesis, reason]
        properties:
          hypothesis: {type: string}
          reason: {type: string}
    nextSteps: {type: array, items: {type: string}}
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
