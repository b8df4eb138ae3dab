import type { Statement } from "../../src/core/scitt/statement.ts";

/**
 * What this profile needs from the PRML profile, which it must not import; src/apps/shared/artifacts.ts supplies it.
 * A manifest must never be signed or verified as a general artifact: that would bypass its claim's history, and would
 * publish a sealed manifest.
 */
export interface PrmlHooks {
  /** Whether the file at `path` is a manifest. Must not read from a pipe. */
  isManifestFile(path: string): Promise<boolean>;
  /** Whether `statement` must be verified as a PRML claim. */
  isClaimStatement(statement: Statement): boolean;
  /** Whether `bytes` contains the salt of a sealed manifest. */
  containsSalt(bytes: Uint8Array): boolean;
  /** Writes `statement` to the evidence file of `path`, archiving that file's previous content. */
  installEvidence(path: string, statement: Statement): Promise<void>;
}
