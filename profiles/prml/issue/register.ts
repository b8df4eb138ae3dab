import type { Connection } from "../../../src/client/connection.ts";
import { resolveIssuer } from "../../../src/client/enrolled-issuer.ts";
import type { History } from "../../../src/core/scitt/history.ts";
import { getIssuerName, type Issuer } from "../../../src/core/scitt/statement.ts";
import { encodeTransparentStatement } from "../../../src/core/scitt/transparent.ts";
import { buildChain, type Chain } from "../chain/chain.ts";
import type { Entry } from "../chain/revision.ts";
import { withEarliestRegistration } from "../earliest-registration.ts";
import type { Manifest } from "../manifest/manifest.ts";
import { createManifestError } from "../manifest/problems.ts";
import { validateManifest } from "../manifest/validate.ts";
import { type Criteria, type Form, readCriteria, signManifest } from "../statement.ts";
import { checkRegistrable, chooseMode, type ModeChoice } from "./rules.ts";
import { checkSalt, type SaltChoice, validateSaltChoice } from "./salt-rules.ts";

/** A claim's chain at a service, and that service's current time. */
export interface ClaimState {
  readonly chain: Chain;
  readonly now: Date;
}

export interface RegisterOptions extends ModeChoice, SaltChoice {
  readonly connection: Connection;
  readonly issuer: Issuer;
  /** Uses exactly the draft's format, without this project's extensions. */
  readonly bare?: boolean | undefined;
  /** The claim's sealed manifests, which supply the links of its sealed revisions. */
  readonly disclosures?: readonly Manifest[] | undefined;
}

export interface Registration extends Entry {
  /** The Transparent Statement, to be stored and passed to `verifyClaim`. */
  readonly transparent: Uint8Array;
  /** Whether the log already contained it. */
  readonly repeated: boolean;
}

/**
 * Registers `manifest` as `options.issuer` through `options.connection`, verifies the receipt, and returns the
 * registration. It is idempotent. Throws `usage` if the registration would fork the claim, add a second root or publish
 * a sealed claim, or if a new sealed manifest has no salt from `sealManifest`. Throws `ManifestError` if a new revision
 * is invalid.
 * @example const { transparent } = await registerManifest(manifest, { connection, issuer: { signer } });
 */
export async function registerManifest(manifest: Manifest, options: RegisterOptions): Promise<Registration> {
  const { connection, disclosures = [], bare } = options;
  const issuer = await resolveIssuer(connection, options.issuer, manifest.claimId);
  const history = await connection.getHistory({ iss: getIssuerName(issuer), sub: manifest.claimId });
  const { chain, now } = await fetchClaimState(history, connection, [...disclosures, manifest]);
  checkRegistrable(manifest, chain, now);
  const mode = chooseMode(manifest, listCriteria(chain), options);
  validateSaltChoice(manifest, mode, options);
  if (!chain.byDigest.has(manifest.digest)) {
    const faults = [...validateManifest(manifest.fields, true), ...(manifest.ambiguities ?? [])];
    // The source text is unavailable, so offsets cannot be converted to line numbers.
    if (faults.length > 0) throw createManifestError(faults.map((fault) => ({ ...fault, offset: undefined })));
    checkSalt(manifest, mode, chain, options);
  }
  return registerOnce(manifest, { mode, bare, reveal: mode === "full" }, chain, { connection, issuer });
}

/** `history` contains a verified receipt for each revision, which satisfies the sequencing requirement. */
export async function fetchClaimState(
  history: History,
  connection: Connection,
  disclosures: readonly Manifest[],
): Promise<ClaimState> {
  const chain = buildChain(history.entries, { listed: true, disclosures });
  return { chain, now: (await connection.client.getHealth()).time };
}

export function listCriteria({ revisions }: Chain): Criteria[] {
  return revisions.flatMap(({ entries, priorHash }) => entries.map(({ criteria }) => ({ ...criteria, priorHash })));
}

/** ECDSA signatures are randomized, so a repeat is detected by digest and mode, and is not signed again. */
export async function registerOnce(
  manifest: Manifest,
  form: Form,
  chain: Chain,
  { connection, issuer }: Pick<RegisterOptions, "connection" | "issuer">,
): Promise<Registration> {
  const earlier = chain.byDigest
    .get(manifest.digest)
    ?.entries.find(({ criteria }) => criteria.mode === form.mode && !(form.bare && criteria.claimsSequencing));
  const registered = earlier ?? (await connection.register(await signManifest(manifest, issuer, form)));
  const { inclusion } = registered;
  const criteria = readCriteria(registered.statement, form.mode);
  const statement = withEarliestRegistration(
    registered.statement,
    chain.byDigest.get(manifest.digest)?.first.statement,
  );
  return {
    statement,
    inclusion,
    criteria,
    transparent: encodeTransparentStatement(statement),
    repeated: earlier !== undefined,
  };
}
