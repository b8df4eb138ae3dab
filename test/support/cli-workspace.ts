import { execFile } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { v7 } from "uuid";
import { expect } from "vitest";
import { CLAIM_ID, createYaml } from "../../profiles/prml/manifest/fixtures.ts";
import { encodeDidKey } from "../../src/core/cose/did-key.ts";
import { createKeyFile, readKeyFile } from "../../src/platform/key-file.ts";
import { CLI_PATH, createTempDirectory } from "./service.ts";

export const MANIFEST_FILE = "claim.prml.yaml";

/** Returns a manifest with a new claim ID. Each of `entries` is a YAML line to replace or add. */
export function createClaimYaml(...entries) {
  return createYaml(...entries).replace(CLAIM_ID, v7());
}

/** A temporary working directory and BEFOREHAND_HOME in which to run the built CLI. */
export class CliWorkspace {
  directory = createTempDirectory();
  env = { PATH: process.env.PATH, BEFOREHAND_HOME: join(this.directory, "home") };

  constructor(service, env = {}) {
    Object.assign(this.env, service && { BEFOREHAND_SERVICE: service.url }, env);
  }

  /** Returns a workspace with a signing key, and with the manifest `text` in FILE. */
  static async createForEvaluator(service, text = createClaimYaml(), keyType = "Ed25519") {
    const workspace = new CliWorkspace(service);
    workspace.signer = await createKeyFile(workspace.resolvePath("home/key.jwk"), keyType);
    workspace.iss = encodeDidKey(workspace.signer.publicKey);
    workspace.write(MANIFEST_FILE, text);
    return workspace;
  }

  /** Returns a new workspace with copies of the files `names`. */
  async copy(names, env = {}) {
    const workspace = new CliWorkspace(undefined, { ...this.env, ...env });
    workspace.env.BEFOREHAND_HOME = workspace.resolvePath("home");
    for (const name of names) cpSync(this.resolvePath(name), workspace.resolvePath(name), { recursive: true });
    workspace.signer = await readKeyFile(workspace.resolvePath("home/key.jwk"));
    return workspace;
  }

  resolvePath = (name) => join(this.directory, name);
  has = (name) => existsSync(this.resolvePath(name));
  list = (name = ".") => readdirSync(this.resolvePath(name)).sort();
  readBytes = (name) => readFileSync(this.resolvePath(name));
  read = (name = MANIFEST_FILE) => this.readBytes(name).toString();
  remove = (name) => rmSync(this.resolvePath(name), { recursive: true });

  write(name, content) {
    mkdirSync(dirname(this.resolvePath(name)), { recursive: true });
    writeFileSync(this.resolvePath(name), content);
  }

  edit(from, to, name = MANIFEST_FILE) {
    expect(this.read(name)).toContain(from);
    this.write(name, this.read(name).replace(from, to));
  }

  run(...args) {
    return new Promise((resolve) => {
      const options = { cwd: this.directory, env: this.env, maxBuffer: 2 ** 28 };
      execFile(process.execPath, [CLI_PATH, ...args], options, (error, stdout, stderr) =>
        resolve({ exit: error?.code ?? 0, stdout, stderr, text: stdout + stderr }),
      ).stdin.end();
    });
  }

  /** Runs the CLI, expects `expectedExitCode`, and returns stdout followed by stderr. */
  async runExpectingExit(expectedExitCode, ...args) {
    const result = await this.run(...args);
    expect(result.exit, result.text).toBe(expectedExitCode);
    return result.text;
  }

  /** Runs the CLI with `--json`, expects `expectedExitCode`, and returns the parsed stdout. */
  async runJson(expectedExitCode, ...args) {
    const result = await this.run(...args, "--json");
    expect(result.exit, result.text).toBe(expectedExitCode);
    return JSON.parse(result.stdout);
  }
}

export const getStepOutcomes = ({ steps }) => steps.map(({ outcome }) => outcome);
export const getFindingCodes = ({ findings }) => findings.map(({ code }) => code);
