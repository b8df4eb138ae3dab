// The general profile's operations, bound to the PRML profile so that they reject manifests.

import * as issuing from "../../../profiles/general/issue.ts";
import type { PrmlHooks } from "../../../profiles/general/prml-hooks.ts";
import * as verifying from "../../../profiles/general/verify.ts";
import { Archive } from "../../../profiles/prml/files/archive.ts";
import { readManifest } from "../../../profiles/prml/manifest/read.ts";
import { containsSalt } from "../../../profiles/prml/manifest/salt.ts";
import { getDeclaredMode, mayBePrml } from "../../../profiles/prml/statement.ts";
import { HEADER } from "../../core/cose/labels.ts";
import { MAX_STATEMENT_BYTES } from "../../core/scitt/statement.ts";
import { isFile, readFileIfPresent } from "../../platform/files.ts";
import { getEvidencePath } from "../../platform/statement-file.ts";
import { toBeforehandError } from "../../util/errors.ts";

const PRML_HOOKS: PrmlHooks = {
  async isManifestFile(path) {
    if (/\.prml(\.ya?ml|\.json)?$/i.test(path)) return true;
    try {
      // A pipe can be read only once, and the caller needs its content.
      const bytes = (await isFile(path)) && (await readFileIfPresent(path, MAX_STATEMENT_BYTES));
      return !!bytes && !!readManifest(bytes);
    } catch (error) {
      toBeforehandError(error);
      return false;
    }
  },
  isClaimStatement(statement) {
    const isBareDigest = mayBePrml(statement) && !statement.message.protected.has(HEADER.payloadHashAlg);
    return getDeclaredMode(statement) !== undefined || isBareDigest;
  },
  containsSalt,
  installEvidence: (path, statement) => new Archive(path).installStatement(getEvidencePath(path), statement),
};

/**
 * Reads a file that is not a manifest, in preparation for signing.
 * @param path The file to read.
 * @param options Its content type and subject, and whether to sign only its digest.
 * @returns Everything that its statement will make public.
 * @throws {BeforehandError} `usage` for a manifest, a file that contains a salt, or an invalid option; `too-large` if
 * the file exceeds the statement size limit and `options.hashEnvelope` is not set.
 * @example const artifact = await readArtifact("model.bin", { contentType, sub: "model-7", hashEnvelope: "sha256" });
 */
export function readArtifact(path: string, options: issuing.ArtifactOptions): Promise<issuing.Artifact> {
  return issuing.readArtifact(path, options, PRML_HOOKS);
}

/**
 * Signs and registers an artifact, and writes `FILE.scitt`. A second call with another service adds that receipt.
 * @param artifact The result of `readArtifact`.
 * @param options The issuer that signs, and the connection to the service.
 * @returns The Transparent Statement, its verified inclusion, and the path of the evidence file.
 * @throws {BeforehandError} `too-large` if the statement exceeds the size limit, or the service's error.
 * @example await registerArtifact(artifact, { issuer: { signer }, connection });
 */
export function registerArtifact(
  artifact: issuing.Artifact,
  options: issuing.RegisterArtifactOptions,
): Promise<issuing.ArtifactRegistration> {
  return issuing.registerArtifact(artifact, options, PRML_HOOKS);
}

/**
 * Selects the verifier for a file.
 * @param path A file or a Transparent Statement.
 * @param options `evidence` is the path of the Transparent Statement; by default, `FILE.scitt`.
 * @returns `true` to use `verifyArtifact`; `false` to use `verifyFile`, which also reports unreadable evidence.
 */
export function isArtifact(path: string, options: Pick<verifying.VerifyArtifactOptions, "evidence">): Promise<boolean> {
  return verifying.isArtifact(path, options, PRML_HOOKS);
}

/**
 * Verifies a Transparent Statement that is not PRML, or a file against one. Unless `options.offline` is set, it fetches
 * key changes and compromise notices when `options.trust` has a URL for the evidence's service.
 * @param path A file or a Transparent Statement.
 * @param options The trusted services, and optionally the evidence path and the expected issuer.
 * @returns The verification result. Invalid evidence is reported in it with `exit` 3, not thrown.
 * @throws {BeforehandError} `usage` if the evidence is PRML or a file is missing; `unavailable` if a required service
 * cannot be reached.
 * @example const { exit, artifact } = await verifyArtifact("model.bin", { trust });
 */
export function verifyArtifact(
  path: string,
  options: verifying.VerifyArtifactOptions,
): Promise<verifying.ArtifactVerification> {
  return verifying.verifyArtifact(path, options, PRML_HOOKS);
}
