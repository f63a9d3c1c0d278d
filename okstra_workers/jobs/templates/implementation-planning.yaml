# Compares ways to make a change, and plans the best in steps that can be checked.
task: Plan the change that the attachments or earlier runs call for.
packets:
  - packetId: survey
    objective: |
      The task describes a change. Do not make it. Find what its author must know: the code that has to change,
      all its callers, the stored data and public interfaces at stake, the nearest existing feature to imitate,
      and how this project builds and tests. Earlier runs tell you where to look, but the files may have changed
      since: read a place before you cite it.
    doneWhen:
      - Each place that must change is cited as path:line, or there are said to be no files
      - The project's conventions and test commands are named, or said to be unknown
  - packetId: design
    needs: [survey]
    objective: |
      Weigh the approaches that a good engineer would really consider, the smallest among them, and choose one.
      Do not invent a weak rival. Break it into ordered steps, each of which leaves the project working, names
      its files, and has a check that shows it is done. Put the riskiest assumption first, so that it fails
      early. Cover migration and the way back wherever data or an interface changes. Plan nothing that the task
      does not need. Where a requirement is undecided, say which steps depend on it.
    doneWhen:
      - The choice of approach has a reason
      - Each step has its files and its check, and each requirement has a step
criteria:
  - Someone who has not seen this run could carry out the steps in order
  - Every requirement is met by a step or is named as left out, and new files are marked as new
  - Each fact has evidence that shows it, and no inference or guess is listed as a fact
synthesisBrief: |
  The output is the implementer's only brief. Keep file names, interfaces and commands exact.
outputSchema:
  type: object
  additionalProperties: false
  required: [summary, alternatives, steps, risks, facts, inferences, unknowns]
  properties:
    summary: {type: string, description: "The chosen approach, and why."}
    alternatives:
      description: Approaches that were not chosen.
      type: array
      items:
        type: object
        additionalProperties: false
        required: [approach, whyNot]
        properties:
          approach: {type: string}
          whyNot: {type: string}
    steps:
      description: In order.
      type: array
      items:
        type: object
        additionalProperties: false
        required: [change, files, check]
        properties:
          change: {type: string}
          files: {type: array, items: {type: string}}
          check: {type: string}
    risks:
      description: What could go wrong.
      type: array
      items:
        type: object
        additionalProperties: false
        required: [risk, mitigation]
        properties:
          risk: {type: string}
          mitigation: {type: string}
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
