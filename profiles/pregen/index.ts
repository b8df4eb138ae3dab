// `beforehand/pregen`: the PRE-GEN v5 verifier, provider and registry client. It runs in a browser.

export { type IssueLicenseOptions, issueLicense, type LicenseTerms, rotateAccountToken } from "./client/holder.ts";
export {
  RegistryError,
  RegistryHttpClient,
  type RegistryHttpClientOptions,
  type RequestOptions,
} from "./client/http-client.ts";
export { createKeyRecovery, createRegistryInit, type RegistryIdentity } from "./client/initialization.ts";
export { type KeyRotationResult, requestChainCheck, rotateOperatorKey } from "./client/operator.ts";
export { populateSandbox, type Sandbox } from "./client/sandbox.ts";
export { WorkerRegistryAdmin } from "./client/worker-admin.ts";
export type { Assertion } from "./format/assertion.ts";
export type { AuditEvent } from "./format/audit.ts";
export { type JsonObject, sha256Hex, toCanonicalBytes, toCanonicalJson } from "./format/canonical.ts";
export {
  computeCheckCharacter,
  createLicenseId,
  formatSubjectCode,
  getNamespace,
  type ParsedCode,
  parseCode,
} from "./format/code.ts";
export type { Decision } from "./format/decision.ts";
export { type Directory, type DirectoryEntry, STEWARD_KEYS } from "./format/directory.ts";
export type { Evidence } from "./format/evidence.ts";
export { parseStrictJson } from "./format/json.ts";
export type { KeySet } from "./format/keys.ts";
export {
  computeKeyFingerprint,
  parseVerifyingKey,
  type SigningKey,
  toSigningKey,
  type VerifyingKey,
} from "./format/keys.ts";
export { type LicenseBody, type SignedLicense, signLicenseBody } from "./format/license.ts";
export { hashObservation, type Observation, type ObservationInput } from "./format/observation.ts";
export { type Disposition, getReason, REASONS, type ReasonCode } from "./format/reasons.ts";
export type { LifecycleEvent, ReceiptBody, SignedReceipt } from "./format/receipt.ts";
export { generateMasterKey, Vault } from "./format/vault.ts";
export { NotAllowed, ReceiptNotFiled } from "./provider/errors.ts";
export type { ProviderRequest } from "./provider/provider.ts";
export { type LicensedOutput, Provider, type ProviderOptions } from "./provider/provider.ts";
export type { GeneratedOutput } from "./provider/receipts.ts";
export { verifyAuditChain, verifyAuditEvent } from "./verify/audit.ts";
export { type VerifiedDecision, verifyDecision, verifyPastDecision } from "./verify/decision.ts";
export { type AcceptedDirectory, acceptDirectory, checkNamespace, findRegistry } from "./verify/directory.ts";
export { type DocumentOptions, type DocumentVerificationResult, verifyDocument } from "./verify/document.ts";
export type { SentRequest } from "./verify/echo.ts";
export { type EvidenceTrust, type VerifiedEvidence, verifyEvidence } from "./verify/evidence.ts";
export { type Finding, PregenVerificationError } from "./verify/failure.ts";
export { type VerifiedLicense, verifyLicense } from "./verify/license.ts";
export { type Operator, type OperatorTrust, parseKeySet, verifyKeySet } from "./verify/operators.ts";
export { verifyAssertion, verifyProviderReceipt } from "./verify/receipt.ts";
export type { Step } from "./verify/steps.ts";
