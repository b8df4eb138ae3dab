import { execFileSync } from "node:child_process";
import { chmodSync, copyFileSync, mkdtempDisposableSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buildSync } from "esbuild";
import { buildWeb } from "./build-web.ts";

rmSync("dist", { recursive: true, force: true });

// Emit the library as ES modules with declarations. `npm run typecheck` reports type errors.
execFileSync(process.execPath, ["node_modules/typescript/bin/tsc", "--noCheck"], { stdio: "inherit" });

buildWeb();

/** Packages that `verify` does not normally need. They stay out of the bundle and are required on first use. */
const LAZY_PACKAGES = [
  "#web-assets",
  "@hono/node-server",
  "age-encryption",
  "better-sqlite3",
  "hono",
  "ipaddr.js",
  "pg",
  "pino",
  "@prometheus-io/client",
  "pkijs",
  "sodium-native",
  "yauzl",
];

// Bundle the CLI into one function expression: resolving a few hundred modules takes longer than a verification.
buildSync({
  entryPoints: ["src/apps/cli/main.ts"],
  outfile: "dist/cli.js",
  bundle: true,
  platform: "node",
  target: "node26",
  format: "cjs",
  external: LAZY_PACKAGES,
  supported: { "dynamic-import": false },
  banner: { js: "(function (require, __filename) {" },
  footer: { js: "})" },
  define: { "import.meta.url": "__filename", VERSION: JSON.stringify(process.env.npm_package_version) },
  minifyWhitespace: true,
  lineLimit: 200,
  logLevel: "warning",
});

// Create the code cache by running one verification. A different V8 version rejects the cache and compiles the source.
const verifyCommand = "verify vectors/example.prml.yaml --evidence vectors/full.scitt --trust vectors/trust.json";
using home = mkdtempDisposableSync(join(tmpdir(), "beforehand-build-"));
execFileSync(process.execPath, ["scripts/warm-cache.cjs", ...verifyCommand.split(" "), "--offline"], {
  env: { BEFOREHAND_HOME: home.path },
});

copyFileSync("src/apps/cli/launcher.cjs", "dist/beforehand.cjs");
chmodSync("dist/beforehand.cjs", 0o755);
