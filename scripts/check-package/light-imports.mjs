// Checks that no entry point except beforehand/server loads a database driver or a native addon.

import { deepStrictEqual } from "node:assert";
import { createRequire } from "node:module";

const require = createRequire(import.meta.url);
const { exports } = require("beforehand/package.json");

for (const path of Object.keys(exports)) {
  if (!/server$|\.json$/.test(path)) await import(`beforehand${path.slice(1)}`);
}

// These packages are CommonJS, so they appear in `require.cache` even when loaded by `import`.
const forbiddenModules = /node_modules[\\/](better-sqlite3|sodium-native|pg)[\\/]|\.node$/;
deepStrictEqual(
  Object.keys(require.cache).filter((path) => forbiddenModules.test(path)),
  [],
);
