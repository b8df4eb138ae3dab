// Result files in each harness's format: model acme/aurora, seed 11, and `accuracy` over one row for each score.

import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { readResults } from "../../profiles/prml/results/read.ts";
import { createZip, createZipMember } from "./zip.ts";

export const MODEL = "acme/aurora";
const DEFAULT_SCORES = [1, 1, 1, 0];

const sumValues = (values) => values.reduce((sum, value) => sum + value, 0);

export function createInspectLog({ scores = DEFAULT_SCORES, epochs = 1, startedAt = new Date() } = {}) {
  const sampleCount = scores.length / epochs;
  const accuracy = { name: "accuracy", value: sumValues(scores) / scores.length, params: {} };
  return {
    version: 2,
    status: "success",
    eval: { task: "riddles", model: MODEL, dataset: { samples: sampleCount }, config: { epochs } },
    plan: { config: { seed: 11 } },
    results: {
      total_samples: scores.length,
      completed_samples: scores.length,
      scores: [{ name: "match", scorer: "match", metrics: { accuracy } }],
    },
    stats: { started_at: startedAt.toISOString() },
    samples: scores.map((value, index) => ({
      id: index % sampleCount,
      epoch: Math.floor(index / sampleCount) + 1,
      scores: { match: { value, history: [] } },
    })),
  };
}

/** Converts an Inspect .json log to an .eval archive that is compressed with ZIP method `method`. */
export function createEvalArchive({ samples = [], reductions = [], ...header }, method = 93) {
  return createZip([
    ...samples.map((row) =>
      createZipMember(`samples/${row.id}_epoch_${row.epoch}.json`, stringifyAsPython(row), method),
    ),
    createZipMember("reductions.json", stringifyAsPython(reductions), method),
    createZipMember("header.json", stringifyAsPython(header), method),
  ]);
}

export function createLmEvalResults({ scores = DEFAULT_SCORES, startedAt = new Date() } = {}) {
  return {
    results: { riddles: { alias: "riddles", "accuracy,none": sumValues(scores) / scores.length } },
    configs: {},
    "n-samples": { riddles: { original: scores.length, effective: scores.length } },
    config: {
      model_args: `pretrained=${MODEL}`,
      limit: null,
      random_seed: 11,
      numpy_seed: 11,
      torch_seed: 11,
      fewshot_seed: 11,
    },
    date: startedAt.getTime() / 1000,
    model_name: MODEL,
  };
}

export function createPromptfooOutput({ scores = DEFAULT_SCORES, startedAt = new Date() } = {}) {
  const passCount = scores.filter((score) => score > 0).length;
  const metrics = {
    score: sumValues(scores),
    testPassCount: passCount,
    testFailCount: scores.length - passCount,
    testErrorCount: 0,
    namedScores: { accuracy: sumValues(scores) },
    namedScoresCount: { accuracy: scores.length },
    namedScoreWeights: { accuracy: scores.length },
  };
  const rows = scores.map((score) => ({
    promptIdx: 0,
    provider: { id: MODEL },
    success: score > 0,
    failureReason: score > 0 ? 0 : 1,
    score,
    namedScores: { accuracy: score },
    gradingResult: { pass: score > 0, namedScoreWeights: { accuracy: 1 }, componentResults: [] },
  }));
  return {
    evalId: "eval-1",
    results: { version: 3, prompts: [{ provider: MODEL, label: "ask", metrics }], results: rows },
    config: { providers: [{ id: MODEL, config: { seed: 11 } }], tests: scores.map(() => ({})) },
    metadata: { evaluationCreatedAt: startedAt.toISOString() },
  };
}

/** Serializes `document` as Python's `json` module does, with NaN unquoted. */
function stringifyAsPython(document) {
  return JSON.stringify(document, (_, value) => (Number.isNaN(value) ? "<NaN>" : value)).replaceAll('"<NaN>"', "NaN");
}

/** Sets each dotted path in `changes`, and returns `document`. An undefined value removes the member from the JSON. */
export function applyChanges(document, changes = {}) {
  for (const [path, value] of Object.entries(changes)) {
    const keys = path.split(".");
    const lastKey = keys.pop();
    let parent = document;
    for (const key of keys) parent = parent[key] ??= {};
    parent[lastKey] = structuredClone(value);
  }
  return document;
}

/** Writes a document, or the bytes of an .eval log, to a temporary file and reads `accuracy` from it. */
export function writeAndReadResults(content, query = {}) {
  const directory = mkdtempSync(join(tmpdir(), "results-"));
  const isArchive = content instanceof Uint8Array;
  const path = join(directory, isArchive ? "log.eval" : "results.json");
  writeFileSync(path, isArchive ? content : stringifyAsPython(content));
  return readResults(path, { metric: "accuracy", args: {}, ...query }).finally(() =>
    rmSync(directory, { recursive: true }),
  );
}
