#!/usr/bin/env node
// Runs the CLI bundle with the V8 code cache that scripts/build.ts creates. With it, `verify --offline` takes about
// 3 times as long as `node -e 0`; with `module.enableCompileCache()` it takes over 4 times, and with no cache over 5.
const { readFileSync } = require("node:fs");
const { Script } = require("node:vm");

const filename = require.resolve("./cli.js");
const cachedData = readFileSync(require.resolve("./cli.cache"));
new Script(readFileSync(filename, "utf8"), { filename, cachedData }).runInThisContext()(require, filename);
