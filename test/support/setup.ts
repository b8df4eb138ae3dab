import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as fc from "fast-check";
import { afterAll } from "vitest";

// A service records its head in the home directory, so each test file gets a temporary one.
const home = mkdtempDisposableSync(join(tmpdir(), "beforehand-home-"));
process.env.BEFOREHAND_HOME = home.path;
afterAll(() => home.remove());

// Property tests use a fixed seed, so that they are reproducible. Set SEED to generate other cases.
fc.configureGlobal({ seed: Number(process.env.SEED ?? 9943) });
