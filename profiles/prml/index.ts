// beforehand/prml: manifests, their statements, histories and the verifier. Portable: it has no file system access.

export type { Step } from "../../src/core/scitt/verification-result.ts";
export { type Bundle, decodeBundle, encodeBundle, openBundle } from "./bundle.ts";
export { buildChain, buildClaimChains, type Chain, type ChainOptions, getRevisionChanges } from "./chain/chain.ts";
export { fetchRelated, findRelatedClaims, type Related } from "./chain/related.ts";
export type { Entry, Revision } from "./chain/revision.ts";
export type { Finding, FindingCode } from "./findings.ts";
export type { SubmitOptions } from "./issue/preflight.ts";
export { type RegisterOptions, type Registration, registerManifest } from "./issue/register.ts";
export { type Submitted, submitStatements } from "./issue/submit.ts";
export { readCanonical } from "./manifest/canonical-reader.ts";
export { type Change, diffManifests } from "./manifest/diff.ts";
export { type Draft, draftManifest } from "./manifest/draft.ts";
export { type Link, relink, sealManifest } from "./manifest/edit.ts";
export type { Comparator, Manifest } from "./manifest/manifest.ts";
export { ManifestError, type Problem } from "./manifest/problems.ts";
export { readDisclosed, readManifest } from "./manifest/read.ts";
export { hasSalt } from "./manifest/salt.ts";
export { prmlProfile } from "./profile.ts";
export { type Criteria, type Form, type Mode, PRML_CONTENT_TYPE, readCriteria, signManifest } from "./statement.ts";
export type { RunCheck } from "./verify/run-checks.ts";
export { type Judgement, judge, meetsThreshold, type Run, type Verdict } from "./verify/verdict.ts";
export {
  type Evidence,
  type Verification,
  type VerifiedClaim,
  type VerifyOptions,
  verifyClaim,
} from "./verify/verify.ts";
