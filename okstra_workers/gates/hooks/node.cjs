// Every Node process of a gate loads this. Where one is a test runner, it is asked for a report as well.
"use strict";

const { argv, env, execArgv, pid } = process;
const report = (ending) => `${__dirname}/reports/${Date.now()}-${pid}.${ending}`;
const count = (words, option) => words.filter((word) => word.split("=")[0] === option).length;

function add(...options) {
  const end = argv.indexOf("--");
  argv.splice(end < 0 ? argv.length : end, 0, ...options);
}

function runAgainWithReporter() {
  const given = [...execArgv, ...(env.NODE_OPTIONS || "").split(/\s+/)];
  const options = [...execArgv];
  if (!count(given, "--test-reporter")) options.push("--test-reporter=spec");
  if (!count(given, "--test-reporter-destination")) options.push("--test-reporter-destination=stdout");
  options.push(`--test-reporter=${__dirname}/node_reporter.cjs`);
  options.push(`--test-reporter-destination=${report("jsonl")}`);
  const run = require("child_process").spawnSync(process.execPath, [...options, ...argv.slice(1)], {
    stdio: "inherit",
  });
  process.exit(run.status === null ? 1 : run.status);
}

function holdsNodeTests(script) {
  try {
    return /(test|spec)[^/]*$/.test(script) && require("fs").readFileSync(script).includes("node:test");
  } catch {
    return false;
  }
}

function askForReport() {
  const script = argv[1] || "";
  // What a test starts is not part of the suite, and may be meant to fail.
  const claim = () => (env.OKSTRA_IN_TEST_RUNNER = "1");
  if (execArgv.includes("--test") || holdsNodeTests(script)) {
    claim();
    if (process.allowedNodeEnvironmentFlags.has("--test-reporter")) runAgainWithReporter();
  } else if (/\/(jest(\.js)?|react-scripts\/scripts\/test(\.js)?)$/.test(script)) {
    claim();
    if (!count(argv, "--json") && !count(argv, "--outputFile")) add("--json", `--outputFile=${report("json")}`);
  } else if (/\/vitest(\.mjs)?$/.test(script) && !["bench", "list", "init"].includes(argv[2])) {
    claim();
    if (count(argv, "--outputFile") || count(argv, "--outputFile.json")) return;
    if (!count(argv, "--reporter")) add("--reporter=default");
    add("--reporter=json", `--outputFile.json=${report("json")}`);
  }
}

if (!env.OKSTRA_IN_TEST_RUNNER && !env.PYTEST_CURRENT_TEST) askForReport();
