#!/bin/sh
# Go starts each binary through this. One that holds tests is made to name each, and its output is kept.
case $1 in *.test) ;; *) exec "$@" ;; esac
report=${0%/*}/reports/$$.go binary=$1
shift
pwd > "$report.head"
"$binary" -test.v "$@" > "$report.body" 2>&1
status=$?
cat "$report.head" "$report.body" > "$report"
grep -Ev '^=== (RUN|PAUSE|CONT) |^ *--- PASS: ' "$report.body"
exit $status
