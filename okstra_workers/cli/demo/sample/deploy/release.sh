#!/bin/sh
# Part of the demo's sample, with deliberate faults. It is read, never run.
exit 1

rm -rf $RELEASE_DIR/current
cp -r build "$RELEASE_DIR/current"
chmod -R 777 "$RELEASE_DIR/current"
