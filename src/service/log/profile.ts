import { HEADER } from "../../core/cose/labels.ts";
import { sha256 } from "../../core/crypto/primitives.ts";
import { parseHashEnvelope } from "../../core/scitt/hash-envelope.ts";
import { checkPossession, POLICY_CONTENT_TYPE, readChange } from "../../core/scitt/policy/change.ts";
import type { Statement } from "../../core/scitt/statement.ts";
import { containsMediaType } from "../../core/scitt/statement.ts";
import { readAnchor } from "../../core/x509/index.ts";
import { BeforehandError } from "../../util/errors.ts";

/** The result of a profile's validation of a statement. */
export interface Commitment {
  /** The digest by which a later statement may reference this one. */
  readonly digest: Uint8Array;
  /** The digest that this statement references. It must already be committed under the same issuer and subject. */
  readonly predecessor?: Uint8Array | undefined;
  /** Set if the policy admits the statement by content type instead of by profile. */
  readonly contentType?: string | undefined;
  /** The size limit that the statement exceeds. It cannot become a new entry, but an existing entry stays valid. */
  readonly exceededLimit?: string | undefined;
}

/** The rules for one kind of statement. */
export interface Profile {
  /** The name under which a policy lists the profile. */
  readonly name: string;
  /** Describes the statements that the profile admits, for rejection messages. */
  readonly admits: string;
  /** Returns whether the profile applies. Only the protected header and payload may decide this (RFC 10103). */
  appliesTo(statement: Statement): boolean;
  /** Validates the statement. Throws a `BeforehandError` that names the violated rule. */
  validateStatement(statement: Statement): Commitment | Promise<Commitment>;
}

export const policyProfile: Profile = {
  name: "policy",
  admits: POLICY_CONTENT_TYPE,
  appliesTo: ({ contentType }) => contentType === POLICY_CONTENT_TYPE,

  async validateStatement(statement) {
    const change = readChange(statement);
    if (statement.chain) throw new BeforehandError("rejected", "a certificate cannot sign a policy statement");
    await checkPossession(change);
    if (change.action === "add-anchor") await readAnchor(change.certificate);
    return { digest: sha256(statement.payload) };
  },
};

/**
 * The service's own statements. It applies to every other vnd.beforehand type, so that none is admitted as a general
 * statement.
 */
export const serviceProfile: Profile = {
  name: "service",
  admits: "the service's own statements",
  appliesTo: ({ contentType, message }) =>
    [contentType, message.protected.get(HEADER.preimageContentType)].some((type) =>
      containsMediaType(type, "vnd.beforehand"),
    ),
  validateStatement: ({ entry }) => ({ digest: entry }),
};

/** Any other statement. The policy admits these by content type, and their payload is not read. */
export const generalProfile: Profile = {
  name: "general",
  admits: "any statement",
  appliesTo: () => true,

  validateStatement(statement) {
    const type = (parseHashEnvelope(statement) ?? statement).contentType;
    return { digest: statement.entry, contentType: type === undefined ? undefined : `${type}` };
  },
};
