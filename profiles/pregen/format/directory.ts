import * as v from "valibot";
import { encodeWithoutMembers } from "./canonical.ts";
import { PREFIX_PATTERN } from "./code.ts";
import type { SigningKey } from "./keys.ts";
import { httpsUrlSchema, integerSchema, keyIdSchema, validateShape } from "./schema.ts";

export const DIRECTORY_PATH = "/.well-known/pg-registries.json";
/** The path of a registry's manifest, which includes its prefix and policy. */
export const POLICY_PATH = "/.well-known/pg-policy";

const DIRECTORY_V2 = "pregen.registries.v2";

/** The standard's published steward key, followed by its announced successor. */
export const STEWARD_KEYS: readonly string[] = [
  "5cb949aab04186e3e216ec541b847c912fc3f78138c0ec3cb2560b2dad0d1f1b",
  "658544163d6abd5fef046407980d249817875d87d8cf4b67879a2e265fa5612f",
];

const entrySchema = v.object({
  name: v.pipe(v.string(), v.regex(/\S/, "expected a name")),
  prefix: v.union([v.literal(""), v.pipe(v.string(), v.regex(PREFIX_PATTERN, "expected a four-letter prefix"))]),
  api: httpsUrlSchema,
  keys: httpsUrlSchema,
  key_fingerprints: v.pipe(v.array(keyIdSchema), v.nonEmpty("expected at least one fingerprint")),
});

/** The signed list of registries, with its invariants (V-12). */
export const directorySchema = v.object({
  schema: v.literal(DIRECTORY_V2),
  sequence: v.pipe(integerSchema, v.minValue(1)),
  issued_at: v.optional(v.unknown()),
  registries: v.pipe(
    v.array(entrySchema),
    v.check((entries) => entries.some(({ prefix }) => prefix === ""), "expected an entry for the bare namespace"),
    v.check(
      (entries) => new Set(entries.map(({ prefix }) => prefix)).size === entries.length,
      "expected each prefix once",
    ),
  ),
  steward_key_id: keyIdSchema,
  signature: v.string(),
});

export type DirectoryEntry = v.InferInput<typeof entrySchema>;
export type Directory = v.InferInput<typeof directorySchema>;

export function encodeDirectory(directory: object): Uint8Array {
  return encodeWithoutMembers(directory, "signature");
}

/** Signs a directory. Throws if `content` violates `directorySchema`, since no verifier would accept it. */
export async function signDirectory(
  content: Pick<Directory, "sequence" | "issued_at" | "registries">,
  steward: SigningKey,
): Promise<Directory> {
  const unsigned = { ...content, schema: DIRECTORY_V2, steward_key_id: steward.id, signature: "" };
  const directory = validateShape(unsigned, directorySchema, "the directory");
  return { ...directory, signature: await steward.sign(encodeDirectory(directory)) };
}

/** Returns the successor of `previous`, which also lists `keyIdSchema` under `prefix`. */
export function addDirectoryKey(
  previous: Directory,
  prefix: string,
  keyId: string,
  steward: SigningKey,
): Promise<Directory> {
  const registries = previous.registries.map((entry) =>
    entry.prefix === prefix ? { ...entry, key_fingerprints: [...new Set([...entry.key_fingerprints, keyId])] } : entry,
  );
  return signDirectory({ sequence: previous.sequence + 1, issued_at: new Date().toISOString(), registries }, steward);
}
