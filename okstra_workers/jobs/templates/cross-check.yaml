# Puts one question to several models, and keeps their disagreements.
# With --template there is one packet for each model. In a copy, give each packet a `model` of your own.
task: Answer the question in the attachments, or judge the conclusion of the earlier runs.
packets:
  - &answer
    packetId: first
    objective: |
      Answer the task's question on your own. Others get the same question, and you will not see their answers.
      Give your answer first, and commit to it as far as the evidence allows. Then give your reasons, keeping
      what you checked apart from what you recall or assume. If the question rests on a false premise or has two
      readings, say so. End with the strongest argument against your answer, your confidence (high, medium or
      low), and what would change your mind.
    doneWhen:
      - There is a direct answer, or the reason why there can be none
      - The reasons, the assumptions and the confidence are stated
  - <<: *answer
    packetId: second
criteria:
  - Each packet's answer is reported faithfully, under its packet's id
  - Every disagreement of substance is kept with each side's reasons, and none is invented
  - Each fact has evidence that shows it, and no inference or guess is listed as a fact
synthesisBrief: |
  Compare the answers; do not blend them or count votes. A minority with evidence outweighs a majority without.
  Agreement alone makes no fact, since models share their mistakes. For each disagreement, say whether it comes
  from different facts, assumptions or readings of the question, and what would settle it.
verifierBrief: |
  You judge whether the comparison is faithful. Never fail a packet for disagreeing with another, or with you.
outputSchema:
  type: object
  additionalProperties: false
  required: [summary, answers, agreements, disagreements, facts, inferences, unknowns]
  properties:
    summary: {type: string, description: "What can be concluded, and what is disputed."}
    answers:
      description: One for each packet.
      type: array
      items:
        type: object
        additionalProperties: false
        required: [by, answer, confidence]
        properties:
          by: {type: string, description: "The packet's id."}
          answer: {type: string}
          confidence: {enum: [high, medium, low]}
    agreements: {type: array, items: {type: string}}
    disagreements:
      description: Kept, not resolved by a vote.
      type: array
      items:
        type: object
        additionalProperties: false
        required: [point, positions, wouldSettle]
        properties:
          point: {type: string}
          positions: {type: array, minItems: 2, items: {type: string, description: "Who holds what, and why."}}
          wouldSettle: {type: string}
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
