import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { inspect } from "node:util";
import { parse as parseYaml } from "yaml";
import { toCanonicalBytes } from "../../profiles/pregen/format/canonical.ts";
import { createLicenseId, formatSubjectCode, getNamespace, parseCode } from "../../profiles/pregen/format/code.ts";
import { parseStrictJson } from "../../profiles/pregen/format/json.ts";
import { CATEGORIES } from "../../profiles/pregen/format/vocabulary.ts";
import { findCountryCode } from "../../profiles/pregen/registry/decide/territories.ts";
import * as prml from "../../profiles/prml/index.ts";
import { JsonParser, type Projection } from "../../profiles/prml/results/json-parser.ts";
import { readResults } from "../../profiles/prml/results/read.ts";
import { splitSequence } from "../../src/core/cose/cbor.ts";
import { decodeSign1 } from "../../src/core/cose/sign1.ts";
import { describeReceipt, describeSign1 } from "../../src/core/scitt/describe.ts";
import { verifyHistory } from "../../src/core/scitt/history.ts";
import { readHistoryPage } from "../../src/core/scitt/history-page.ts";
import { readChange } from "../../src/core/scitt/policy/change.ts";
import { parseAddCheckpoint } from "../../src/core/tlog/add-checkpoint.ts";
import { getLeafSigningKey, readAnchor, validatePath } from "../../src/core/x509/index.ts";
import * as core from "../../src/index.ts";
import { convertKeyStateToJson, parseKeyState } from "../../src/service/log/key-replacement.ts";
import { encodeUtf8, equalBytes } from "../../src/util/bytes.ts";
import { createCa, createLeafCertificate } from "../../test/support/pki.ts";
import {
  createEvalArchive,
  createInspectLog,
  createLmEvalResults,
  createPromptfooOutput,
} from "../../test/support/result-files.ts";
import type { SeededRandom } from "./mutate.ts";
import { mutateCbor, mutateJson } from "./structure.ts";

export interface FuzzTarget {
  readonly samples: readonly Uint8Array[];
  /** Used for half of the inputs. The other half use `mutateBytes`. */
  readonly mutate?: (sample: Uint8Array, rng: SeededRandom) => Uint8Array;
  /** Parses `input`. Any error other than a BeforehandError is a fuzzing failure. */
  read(input: Uint8Array): unknown;
}

const FIXTURE_DIRECTORY = "test/fixtures/0.1.0";
const ISSUER = "https://evals.example";

const decodeText = (bytes: Uint8Array): string => new TextDecoder().decode(bytes);
const encodeJson = (value: unknown): Uint8Array => encodeUtf8(JSON.stringify(value));

function readMatchingFiles(directory: string, namePattern: RegExp): Uint8Array[] {
  const paths = readdirSync(directory, { recursive: true, encoding: "utf8" }).filter((path) => namePattern.test(path));
  return paths.sort().map((path) => new Uint8Array(readFileSync(join(directory, path))));
}

/** Returns third-party samples, or none if CONFORMANCE_DATA is not set. */
function readConformanceFiles(directory: string, namePattern: RegExp): Uint8Array[] {
  return process.env.CONFORMANCE_DATA
    ? readMatchingFiles(join(process.env.CONFORMANCE_DATA, directory), namePattern)
    : [];
}

const trustFiles = [
  ...readMatchingFiles(FIXTURE_DIRECTORY, /trust\.json$/),
  ...readMatchingFiles("vectors", /trust\.json$/),
];
const trust = { services: trustFiles.flatMap((bytes) => core.parseTrust(bytes).services) };
const statements = [
  ...readMatchingFiles(FIXTURE_DIRECTORY, /\.scitt$/),
  ...readMatchingFiles("vectors", /\.scitt$|(bare|statement)\.cose$/),
];
const bundles = readMatchingFiles(FIXTURE_DIRECTORY, /\.bundle$/);
const bundle = prml.decodeBundle(bundles[0] as Uint8Array);
const claim = core.parseStatement(bundle.statement);
const policy = readHistoryPage(bundle.history[0] as Uint8Array).proof?.policy ?? [];
const { policyState } = await core.verifyPolicyChain(policy);
const yamlSamples = [
  ...readMatchingFiles(FIXTURE_DIRECTORY, /\.yaml$/),
  ...readConformanceFiles("samples/manifests", /\.yaml$/),
];
const manifests = readMatchingFiles(FIXTURE_DIRECTORY, /\.yaml$/).map((bytes) => prml.readManifest(bytes));
const checkpoint = `log.example\n5\n${"A".repeat(43)}=\n\n— log.example ${"A".repeat(91)}=\n`;

const ca = await createCa({ permitted: [{ type: "dns", value: "example" }], pathLength: 1 });
const intermediate = await createCa({}, ca);
const leaf = await createLeafCertificate(intermediate, {
  dns: ["evals.example"],
  emails: ["a@evals.example"],
  eku: ["1.2.3"],
});

const RESULTS = [createInspectLog(), createLmEvalResults(), createPromptfooOutput()];

function createManifestReader(name: string): FuzzTarget["read"] {
  return (input) => {
    const { canonical } = prml.readManifest(input, { name, isNewRevision: true });
    if (!equalBytes(prml.readCanonical(canonical).canonical, canonical))
      throw new Error("the canonical bytes do not round-trip");
  };
}

function createResultsReader(path: string): FuzzTarget["read"] {
  return (input) => {
    writeFileSync(path, input);
    return readResults(path, { metric: "accuracy", args: {} });
  };
}

/** Throws unless the streaming parser's result, or its error, is the same for one chunk and for chunks of 7 bytes. */
function compareChunkings(input: Uint8Array): void {
  const fullProjection: Projection = {};
  Object.assign(fullProjection, { otherMembers: fullProjection, elements: fullProjection });
  const [singleChunkResult, chunkedResult] = [input.length, 7].map((chunkBytes) => {
    const parser = new JsonParser(fullProjection);
    try {
      for (let offset = 0; offset < input.length; offset += chunkBytes) {
        parser.write(Buffer.from(input.subarray(offset, offset + chunkBytes)));
      }
      return inspect(parser.end(), { depth: 20 });
    } catch (error) {
      if (error instanceof SyntaxError || error instanceof RangeError) return error.message;
      throw error;
    }
  });
  if (singleChunkResult !== chunkedResult) throw new Error("the result depends on the chunk size");
}

/** Returns the fuzz targets by name. `directory` is a temporary directory for the parsers that take a file path. */
export function createTargets(directory: string): Record<string, FuzzTarget> {
  return {
    statement: {
      samples: [...statements, ...readConformanceFiles("vectors/scitt", /statement\.cose$/)],
      mutate: mutateCbor,
      async read(statement) {
        await prml.verifyClaim({ statement }, { trust });
        describeSign1(decodeSign1(statement, "the input"));
        prml.readCriteria(core.parseStatement(statement));
      },
    },
    receipt: {
      samples: [...core.getReceipts(claim), ...readConformanceFiles("vectors/scitt", /receipt\.cose$/)],
      mutate: mutateCbor,
      read: (input) => describeReceipt(input) && core.verifyReceipt(input, claim.entry, trust),
    },
    batch: {
      samples: [Buffer.concat(statements.slice(0, 3))],
      read: (input) => splitSequence(input, "the input", 1000),
    },
    "canonical YAML": {
      samples: manifests.map(({ canonical }) => canonical),
      read(input) {
        if (!equalBytes(prml.readCanonical(input).canonical, input))
          throw new Error("readCanonical accepted non-canonical input");
      },
    },
    "YAML manifest": { samples: yamlSamples, read: createManifestReader("claim.yaml") },
    "JSON manifest": {
      samples: manifests.map(({ canonical }) => encodeJson(parseYaml(decodeText(canonical)))),
      mutate: mutateJson,
      read: createManifestReader("claim.json"),
    },
    "policy change": {
      samples: policy.toReversed(),
      mutate: mutateCbor,
      read: (input) =>
        readChange(core.parseStatement(input)) && core.verifyPolicyChain([...policy.slice(0, -1), input]),
    },
    "trust file": { samples: trustFiles, mutate: mutateJson, read: (input) => core.parseTrust(input) },
    "key state": {
      samples: [encodeJson(convertKeyStateToJson({ ...policyState, previous: "0".repeat(64), time: 1 }))],
      mutate: mutateJson,
      read: parseKeyState,
    },
    "history page": {
      samples: bundle.history,
      mutate: mutateCbor,
      read: (input) => verifyHistory(claim, async (later) => (later ? undefined : input), trust),
    },
    bundle: {
      samples: bundles,
      mutate: mutateCbor,
      read: async (input) => prml.verifyClaim(await prml.openBundle(input, trust), { trust }),
    },
    checkpoint: {
      samples: [encodeUtf8(checkpoint)],
      read: (input) => core.parseCheckpoint(core.parseNote(decodeText(input)).text),
    },
    "witness request": {
      samples: [encodeUtf8(`old 3\n${"A".repeat(43)}=\n\n${checkpoint}`)],
      read: (input) => parseAddCheckpoint(decodeText(input)),
    },
    "X.509 leaf": {
      samples: [leaf.der],
      read: async (der) =>
        (await getLeafSigningKey([der], ISSUER)) && validatePath([der, intermediate.der], ca.der, ISSUER, new Date()),
    },
    "X.509 anchor": {
      samples: [ca.der],
      read: async (der) =>
        (await readAnchor(der)) && validatePath([leaf.der, intermediate.der], der, ISSUER, new Date()),
    },
    "PG code": {
      samples: [formatSubjectCode("ABCD", 7), createLicenseId("ABCD", "STD", 7, "012345")].map(encodeUtf8),
      read: (input) => [parseCode(decodeText(input)), getNamespace(decodeText(input))],
    },
    "PRE-GEN term": {
      samples: ["N.S.F.W.", "selfHarm 18+", "érotic р0rn", "DE-BY"].map(encodeUtf8),
      read: (input) => [
        CATEGORIES.findDenied([decodeText(input)], [decodeText(input)]),
        findCountryCode(decodeText(input)),
      ],
    },
    "PRE-GEN JSON": {
      samples: [
        encodeJson({ a: [1, -2, null, { b: 'é\n"😀' }], c: true }),
        ...readConformanceFiles("vectors/pregen", /directory.*\.json$/),
      ],
      mutate: mutateJson,
      read: (input) => toCanonicalBytes(parseStrictJson(input, "the input")),
    },
    "JSON stream": { samples: RESULTS.map(encodeJson), mutate: mutateJson, read: compareChunkings },
    "JSON results": {
      samples: [
        ...RESULTS.map(encodeJson),
        ...readConformanceFiles("samples/inspect", /\.json$/),
        ...readConformanceFiles("samples/results", /\.json$/),
      ],
      mutate: mutateJson,
      read: createResultsReader(join(directory, "results.json")),
    },
    ".eval results": {
      samples: [createEvalArchive(createInspectLog()), ...readConformanceFiles("samples/inspect", /\.eval$/)],
      read: createResultsReader(join(directory, "log.eval")),
    },
  };
}
