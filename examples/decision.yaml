# Packets of your own, and no workspace. The first two run at once; the third gets both handoffs.
task: Should a team of five keep its job queue in PostgreSQL, or move it to Redis?
packets:
  - packetId: keep
    objective: Make the strongest case for PostgreSQL.
    doneWhen: Names the load at which the case stops holding
  - packetId: move
    objective: Make the strongest case for Redis.
    doneWhen: Says what a crash can lose
  - packetId: weigh
    objective: Test each case against the other, and recommend one.
    needs: [keep, move]
criteria: [The answer recommends one option and says what would change its mind]
