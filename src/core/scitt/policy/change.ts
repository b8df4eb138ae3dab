import * as v from "valibot";
import { encodeUtf8, fromBase64Url, toBase64Url } from "../../../util/bytes.ts";
import { BeforehandError } from "../../../util/errors.ts";
import { hexDigestSchema, parseJson, uintSchema } from "../../../util/schemas.ts";
import { quote } from "../../../util/text.ts";
import { encodeCbor } from "../../cose/cbor.ts";
import { HEADER } from "../../cose/labels.ts";
import { getDefaultAlgorithm } from "../../crypto/algorithms.ts";
import { encodeJwk, type PublicKey, publicKeySchema } from "../../crypto/keys.ts";
import { sha256Hex } from "../../crypto/primitives.ts";
import { type Signer, verifySignature } from "../../crypto/signature.ts";
import { KEY_PURPOSES, type KeyPurpose } from "../service-key.ts";
import { type Issuer, type Statement, signStatement } from "../statement.ts";

// A Registration Policy (RFC 9943 §5.1.1) is the result of the changes in its log. Each change is a statement whose
// `sub` is its topic, and which references its predecessor on that topic.

export const POLICY_CONTENT_TYPE = "application/vnd.beforehand.policy+json";

export const POLICY_TOPIC = "policy";
export const SERVICE_KEYS_TOPIC = "keys";
export const formatIssuerTopic = (iss: string): string => `issuer:${iss}`;
export const formatAnchorTopic = (id: string): string => `anchor:${id}`;
export const computeAnchorId = (certificate: Uint8Array): string => sha256Hex(certificate);

/**
 * Verifiers of an issuer, and the operator who revokes it, read all its rotations. Without a limit, an attacker with
 * the key could make the policy chain too large to fetch.
 */
const MAX_ROTATION_BYTES = 16 * 1024;

/** The statements that a log admits. */
export interface Admits {
  readonly profiles: readonly string[];
  /** The content types of statements outside any profile, or of their preimages. `*` matches all. */
  readonly contentTypes: readonly string[];
  /** Whether anyone may register under a did:key. */
  readonly didKey: boolean;
}

export type Action =
  | { action: "begin"; admits: Admits; keys: readonly { purpose: KeyPurpose; key: PublicKey }[] }
  | { action: "admit"; admits: Admits }
  | { action: "rotate-service-key"; purpose: KeyPurpose; key: PublicKey }
  | { action: "compromise-service-key"; thumbprint: string }
  /** Replaces the root key with `key`, which signs `proof`. The fingerprint does not change. */
  | { action: "rotate-root-key"; key: PublicKey; proof: Uint8Array }
  /** The first of these enrolls the issuer. Without `kid`, statements name the key by its thumbprint. */
  | { action: "add-key"; iss: string; key: PublicKey; kid?: Uint8Array | undefined }
  /** Without a thumbprint, these two apply to every key of the issuer. */
  | { action: "retire-key"; iss: string; thumbprint?: string | undefined }
  | { action: "compromise-key"; iss: string; thumbprint?: string | undefined; since?: number | undefined }
  /** The one change that an issuer signs, with the key that it retires. `proof` is by the new key. */
  | { action: "rotate-key"; iss: string; key: PublicKey; proof: Uint8Array }
  | { action: "add-anchor"; certificate: Uint8Array; names: readonly string[] }
  | { action: "remove-anchor"; anchor: string };

export type Change = Readonly<Action> & {
  /** The digest of its predecessor's payload. A topic's first change names entry 0, and so belongs to one log. */
  readonly previous?: string | undefined;
  /** Seconds since 1970, after which it can no longer be registered. */
  readonly expires?: number | undefined;
};

const textSchema = v.pipe(v.string(), v.nonEmpty("it is empty"));
const base64UrlSchema = v.pipe(
  textSchema,
  v.check((encoded) => isBase64Url(encoded), "expected base64url"),
  v.transform(fromBase64Url),
);
const admits = v.strictObject({
  profiles: v.array(textSchema),
  contentTypes: v.array(textSchema),
  didKey: v.boolean(),
});
const serviceKey = { purpose: v.picklist(KEY_PURPOSES), key: publicKeySchema };
const version = v.literal(1, "this release reads version 1 only");

function createChangeSchema<const Name extends string, const Members extends v.ObjectEntries>(
  action: Name,
  members: Members,
) {
  return v.strictObject({
    version,
    action: v.literal(action),
    previous: hexDigestSchema,
    expires: uintSchema,
    ...members,
  });
}

const changeSchema: v.GenericSchema<unknown, Change> = v.variant("action", [
  v.strictObject({ version, action: v.literal("begin"), admits, keys: v.array(v.strictObject(serviceKey)) }),
  createChangeSchema("admit", { admits }),
  createChangeSchema("rotate-service-key", serviceKey),
  createChangeSchema("compromise-service-key", { thumbprint: hexDigestSchema }),
  createChangeSchema("rotate-root-key", { key: publicKeySchema, proof: base64UrlSchema }),
  createChangeSchema("add-key", { iss: textSchema, key: publicKeySchema, kid: v.optional(base64UrlSchema) }),
  createChangeSchema("retire-key", { iss: textSchema, thumbprint: v.optional(hexDigestSchema) }),
  createChangeSchema("compromise-key", {
    iss: textSchema,
    thumbprint: v.optional(hexDigestSchema),
    since: v.optional(uintSchema),
  }),
  createChangeSchema("rotate-key", { iss: textSchema, key: publicKeySchema, proof: base64UrlSchema }),
  createChangeSchema("add-anchor", {
    certificate: base64UrlSchema,
    names: v.pipe(v.array(textSchema), v.nonEmpty("expected at least one name")),
  }),
  createChangeSchema("remove-anchor", { anchor: hexDigestSchema }),
]);

export function getTopic(change: Action): string {
  switch (change.action) {
    case "begin":
    case "admit":
      return POLICY_TOPIC;
    case "rotate-service-key":
    case "compromise-service-key":
    case "rotate-root-key":
      return SERVICE_KEYS_TOPIC;
    case "add-anchor":
      return formatAnchorTopic(computeAnchorId(change.certificate));
    case "remove-anchor":
      return formatAnchorTopic(change.anchor);
    default:
      return formatIssuerTopic(change.iss);
  }
}

export function serializeChange(change: Change): string {
  const members = Object.entries(change).map(([name, value]) => [
    name,
    value instanceof Uint8Array ? toBase64Url(value) : value,
  ]);
  return JSON.stringify({ version: 1, ...Object.fromEntries(members) }, (name, value) =>
    name === "key" ? encodeJwk(value) : value,
  );
}

/**
 * Signs the policy `change` as `issuer`. Its `previous` comes from `PolicyState.getPreviousDigest`.
 * @returns The policy statement, not yet registered.
 * @throws BeforehandError if the issuer name or the change's topic is not a valid claim.
 * @example await signChange({ action: "retire-key", iss, previous, expires }, { signer: rootKey });
 */
export function signChange(change: Change, issuer: Issuer): Promise<Statement> {
  const header = new Map([[HEADER.contentType, POLICY_CONTENT_TYPE]]);
  return signStatement(issuer, { sub: getTopic(change), payload: encodeUtf8(serializeChange(change)), header });
}

/** Parses a change. `PolicyState.apply` checks its order and its signer. */
export function readChange({ bytes, contentType, payload, sub }: Statement): Change {
  if (contentType !== POLICY_CONTENT_TYPE) {
    throw new BeforehandError("malformed", `a policy statement has the content type ${POLICY_CONTENT_TYPE}`);
  }
  const change = parseJson(payload, changeSchema, "the policy statement", "malformed");
  if (sub !== getTopic(change)) {
    throw new BeforehandError("malformed", `this policy statement's sub must be ${quote(getTopic(change))}`);
  }
  if (change.action === "rotate-key" && bytes.length > MAX_ROTATION_BYTES) {
    throw new BeforehandError(
      "too-large",
      `a rotation may have ${MAX_ROTATION_BYTES} bytes at most, not ${bytes.length}`,
    );
  }
  return change;
}

/** The data that a proof of possession signs. `previous` binds it to one position in one log. */
type Rotation = ({ action: "rotate-key"; iss: string } | { action: "rotate-root-key" }) & Pick<Change, "previous">;

/** Returns a proof of possession of the private key of `newKey`. */
export function provePossession(rotation: Rotation, newKey: Signer): Promise<Uint8Array> {
  return newKey.sign(encodePossessionMessage(rotation));
}

/** Verifies `change.proof`, for the actions that have one. */
export async function checkPossession(change: Change): Promise<void> {
  if (!("proof" in change)) return;
  const { key, proof } = change;
  if (await verifySignature(getDefaultAlgorithm(key.type), key, encodePossessionMessage(change), proof)) return;
  throw new BeforehandError("bad-signature", "the rotation lacks proof that its issuer has the new key");
}

/** Returns the error for an operation that the policy does not allow. */
export function createPolicyRejection(message: string): BeforehandError {
  return new BeforehandError("rejected", message);
}

function encodePossessionMessage(rotation: Rotation): Uint8Array {
  const issuer = "iss" in rotation ? [rotation.iss] : [];
  return encodeCbor([`beforehand.${rotation.action}`, ...issuer, rotation.previous ?? ""]);
}

function isBase64Url(encoded: string): boolean {
  try {
    return fromBase64Url(encoded).length > 0;
  } catch {
    return false;
  }
}
