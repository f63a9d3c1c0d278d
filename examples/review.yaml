# The lead plans the packets. To review another folder, add: --workspace FOLDER
task: Review the error handling.
workspace: .
maxPackets: 4
criteria:
  - Each finding cites path:line
  - Each finding says what a user would see
