import { cpSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished } from "vitest";
import { generateMasterKey } from "../../profiles/pregen/format/vault.ts";
import { CliWorkspace } from "./cli-workspace.ts";
import { createPostgresDatabase, describePostgres } from "./postgres.ts";
import { TestRegistry } from "./registry.ts";
import { createTempDirectory, spawnService, spawnWorker } from "./service.ts";

const WORKER_TOKEN = "t".repeat(32);
const INIT_ARGS = ["init", "--prefix", "NWRD", "--url", "https://registry.example"];

/** A registry client that can also restart, back up and restore its deployment. */
class Deployment extends TestRegistry {
  keys = join(createTempDirectory(), "keys");
  data = createTempDirectory();

  async start() {
    const service = await this.spawnService();
    onTestFinished(() => service.stop("SIGKILL"));
    this.service = service;
  }

  async restart() {
    await this.service.stop("SIGKILL");
    await this.start();
  }

  /** Runs `beforehand pregen` against the service, and returns its JSON output. */
  runAs(token, ...args) {
    return new CliWorkspace(this.service, { BEFOREHAND_TOKEN: token }).runJson(0, "pregen", ...args);
  }

  /** Runs a `beforehand pregen` command that needs control of the deployment, and adopts the keys that it prints. */
  async runPrivileged(...args) {
    const workspace = new CliWorkspace(this.service, { BEFOREHAND_TOKEN: WORKER_TOKEN });
    const result = await workspace.runJson(0, "pregen", ...args, "--keys", this.keys, ...this.storeFlags);
    Object.assign(this, result);
    return result;
  }

  async expectAuditClean() {
    await new CliWorkspace().runExpectingExit(
      0,
      "audit",
      ...this.auditFlags,
      "--fingerprint",
      this.service.fingerprint,
    );
    expect(await this.callApi(this.operatorToken, "GET /v1/audit/verify-chain")).toMatchObject({ valid: true });
  }
}

class NodeDeployment extends Deployment {
  static async create(createDatabaseUrl) {
    const deployment = Object.assign(new NodeDeployment(), { createDatabaseUrl });
    await deployment.createStore();
    await deployment.runPrivileged(...INIT_ARGS);
    await deployment.start();
    return deployment;
  }

  async createStore() {
    this.data = createTempDirectory();
    this.databaseUrl = await this.createDatabaseUrl?.();
    const databaseFlags = this.databaseUrl ? ["--database-url", this.databaseUrl] : [];
    this.storeFlags = ["--data", this.data, ...databaseFlags];
    this.serveFlags = [...databaseFlags, "--keys", this.keys, "--rate-limit", "off"];
    this.auditFlags = this.databaseUrl ? databaseFlags : [this.data];
  }

  spawnService() {
    return spawnService(this.data, ...this.serveFlags);
  }

  async backUp() {
    const directory = join(createTempDirectory(), "backup");
    await new CliWorkspace().runExpectingExit(0, "backup", directory, ...this.storeFlags, "--keys", this.keys);
    return directory;
  }

  async restore(directory) {
    await this.service.stop("SIGKILL");
    await this.createStore();
    await new CliWorkspace().runExpectingExit(
      0,
      "restore",
      directory,
      ...this.storeFlags,
      "--keys",
      this.keys,
      "--accept-loss",
    );
    await this.start();
  }
}

class WorkerDeployment extends Deployment {
  storeFlags = ["--worker"];
  keys = join(this.data, "keys");
  masterKeyFile = join(this.keys, "pregen", "master.key");
  objectDirectory = join(this.data, "state/v3/do/beforehand-LogObject");

  static async create() {
    const deployment = new WorkerDeployment();
    mkdirSync(join(deployment.keys, "pregen"), { recursive: true });
    writeFileSync(deployment.masterKeyFile, generateMasterKey());
    await deployment.start();
    await deployment.runPrivileged(...INIT_ARGS);
    return deployment;
  }

  get auditFlags() {
    return [this.service.url];
  }

  spawnService() {
    const variables = {
      BEFOREHAND_OPERATOR_TOKEN: WORKER_TOKEN,
      ...(existsSync(this.masterKeyFile) && { BEFOREHAND_PREGEN_KEY: readFileSync(this.masterKeyFile, "utf8") }),
      ...(this.acceptedLoss && { BEFOREHAND_ACCEPT_LOSS: this.acceptedLoss }),
    };
    return spawnWorker(variables, this.data);
  }

  async backUp() {
    const directory = createTempDirectory();
    await this.service.stop("SIGKILL");
    cpSync(this.objectDirectory, directory, { recursive: true });
    await this.start();
    return directory;
  }

  async restore(directory) {
    await this.service.stop("SIGKILL");
    rmSync(this.objectDirectory, { recursive: true });
    cpSync(directory, this.objectDirectory, { recursive: true });
    await this.start();
    const problem = await (await fetch(`${this.service.url}/healthz`)).text();
    [, this.acceptedLoss] = /BEFOREHAND_ACCEPT_LOSS=([0-9a-f]{64})/.exec(problem);
    await this.restart();
  }
}

/** Declares `suite` for SQLite and PostgreSQL. It receives the function that creates a deployment. */
export function describeNodeDeployments(suite) {
  describe("on SQLite", () => suite(() => NodeDeployment.create()));
  describePostgres("on PostgreSQL", () => suite(() => NodeDeployment.create(createPostgresDatabase)));
}

/** Declares `suite` for SQLite, PostgreSQL and a Worker. */
export function describeDeployments(suite) {
  describeNodeDeployments(suite);
  describe("in a Worker", () => suite(() => WorkerDeployment.create()));
}
