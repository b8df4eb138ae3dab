// Runs the real promptfoo. It is large, so it has its own package in test/harnesses, which is installed on first use.

import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { copyFileSync, existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";

const execFileAsync = promisify(execFile);

const PACKAGE_DIRECTORY = join(import.meta.dirname, "../harnesses");
const lockHash = createHash("sha256")
  .update(readFileSync(join(PACKAGE_DIRECTORY, "package-lock.json")))
  .digest("hex");
/** Under node_modules, which Git, Biome and vitest skip. Named after the lock file, so it is never stale. */
const INSTALL_DIRECTORY = join(PACKAGE_DIRECTORY, "node_modules", `.install-${lockHash.slice(0, 12)}`);

const PROMPTFOO_COMMAND = join(INSTALL_DIRECTORY, "node_modules/.bin/promptfoo");
export const INSTALL_TIMEOUT_MS = 600_000;

/** Installs in a temporary directory and renames it, so that test files can call this concurrently. */
export async function installPromptfoo() {
  if (existsSync(INSTALL_DIRECTORY)) return;
  mkdirSync(join(PACKAGE_DIRECTORY, "node_modules"), { recursive: true });
  const stagingDirectory = mkdtempSync(`${INSTALL_DIRECTORY}-`);
  try {
    for (const name of ["package.json", "package-lock.json"])
      copyFileSync(join(PACKAGE_DIRECTORY, name), join(stagingDirectory, name));
    await execFileAsync("npm", ["ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", stagingDirectory]);
    renameSync(stagingDirectory, INSTALL_DIRECTORY);
  } catch (error) {
    if (!existsSync(INSTALL_DIRECTORY)) throw error;
  } finally {
    rmSync(stagingDirectory, { recursive: true, force: true });
  }
}

/** Returns variables that store promptfoo's state in `configDirectory`, disable networking, and make failed tests exit 0. */
function getPromptfooEnv(configDirectory) {
  return {
    PROMPTFOO_CONFIG_DIR: configDirectory,
    PROMPTFOO_DISABLE_TELEMETRY: "1",
    PROMPTFOO_DISABLE_UPDATE: "1",
    PROMPTFOO_DISABLE_SHARING: "1",
    PROMPTFOO_DISABLE_REMOTE_GENERATION: "1",
    PROMPTFOO_FAILED_TEST_EXIT_CODE: "0",
  };
}

/** Runs `promptfoo eval` on `config` in a test's working directory, and returns the parsed results.json. */
export async function runPromptfoo(workspace, config, ...flags) {
  workspace.write("promptfooconfig.json", JSON.stringify(config));
  const env = { PATH: process.env.PATH, ...getPromptfooEnv(workspace.resolvePath(".promptfoo")) };
  const args = ["eval", "-c", "promptfooconfig.json", "-o", "results.json", "--no-cache", "--no-table", ...flags];
  await execFileAsync(PROMPTFOO_COMMAND, args, { cwd: workspace.resolvePath("."), env });
  return JSON.parse(workspace.read("results.json"));
}
