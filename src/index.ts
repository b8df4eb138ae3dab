// beforehand: SCITT statements, receipts, trust and the client. It loads no database and no native module.

export { Client, DEFAULT_SERVICE, type Health } from "./client/client.ts";
export { Connection, type ConnectOptions, fetchWitnessProofs, type Registrar } from "./client/connection.ts";
export { discoverService, ForeignService } from "./client/foreign.ts";
export { signHandover, signNextChange, signRotation } from "./client/policy.ts";
export type { TransportOptions } from "./client/transport.ts";
export { encodeDidKey } from "./core/cose/did-key.ts";
export { computeThumbprint } from "./core/cose/key.ts";
export type { Jwk, KeyType, PublicKey } from "./core/crypto/keys.ts";
export { generateKey, importSigner, type Signer } from "./core/crypto/signature.ts";
export type { AsOf, History, Registered } from "./core/scitt/history.ts";
export type { HistoryScope } from "./core/scitt/history-page.ts";
export { type Action, type Change, signChange } from "./core/scitt/policy/change.ts";
export type { PolicyState } from "./core/scitt/policy/state.ts";
export { type PolicyChain, verifyPolicyChain } from "./core/scitt/policy-chain.ts";
export {
  getIssuerName,
  type Issuer,
  parseDetachedStatement,
  parseStatement,
  type Statement,
  type StatementContent,
  signStatement,
} from "./core/scitt/statement.ts";
export { attachReceipts, encodeTransparentStatement, getReceipts } from "./core/scitt/transparent.ts";
export { addTrustedService, encodeTrust, parseTrust, type Trust, type TrustedService } from "./core/scitt/trust.ts";
export { type Inclusion, verifyConsistency, verifyReceipt } from "./core/scitt/verify-receipt.ts";
export { type Identity, type Verified, verifyStatement } from "./core/scitt/verify-statement.ts";
export { checkWitnesses, type Witnessed } from "./core/scitt/witnessed.ts";
export { type Checkpoint, parseCheckpoint } from "./core/tlog/checkpoint.ts";
export { parseNote, parseVkey, verifyNote } from "./core/tlog/note.ts";
export { TileReader, type TileSource } from "./core/tlog/tile-reader.ts";
export { BeforehandError, type ErrorCode, EXIT, InconclusiveError } from "./util/errors.ts";
