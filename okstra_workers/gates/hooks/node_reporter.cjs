// For Node's own test runner: a line of JSON for each test. Its JUnit reporter leaves out the files.
"use strict";

module.exports = async function* report(events) {
  const open = [];
  for await (const { type, data } of events) {
    if (type === "test:start") open.splice(data.nesting, Infinity, data.name);
    if (type !== "test:pass" && type !== "test:fail") continue;
    const { failureType } = data.details.error || {};
    if (data.details.type === "suite" && (!failureType || failureType === "subtestsFailed")) continue;
    const file = (data.file || "").replace(/^file:\/\//, "");
    const isWholeFile = data.nesting === 0 && require("path").resolve(data.name) === file;
    const names = isWholeFile ? [] : [...open.slice(0, data.nesting), data.name];
    const result = data.skip || data.todo ? "skipped" : type === "test:pass" ? "passed" : "failed";
    yield `${JSON.stringify([file, names, result])}\n`;
  }
};
