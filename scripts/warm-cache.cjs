// Runs the CLI bundle with this process's arguments, and saves the bytecode of every function that ran to dist/cli.cache.
const { readFileSync, writeFileSync } = require("node:fs");
const { createRequire } = require("node:module");
const { Script } = require("node:vm");

const filename = require.resolve("../dist/cli.js");
const script = new Script(readFileSync(filename, "utf8"), { filename });
process.on("exit", () => writeFileSync("dist/cli.cache", script.createCachedData()));
script.runInThisContext()(createRequire(filename), filename);
