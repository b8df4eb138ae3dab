import type { Statement } from "../../src/core/scitt/statement.ts";
import type { Profile } from "../../src/service/log/profile.ts";
import { encodeUtf8, fromHex } from "../../src/util/bytes.ts";
import { BeforehandError } from "../../src/util/errors.ts";
import { mayBePrml, PRML_CONTENT_TYPE, readCriteria } from "./statement.ts";

/** For the protected header, apart from `iss`, `sub` and the issuer's certificates, which have limits of their own. */
const MAX_HEADER_BYTES = 8 * 1024;

/**
 * The admission rules for PRML statements. Second roots, forks and future dates are admitted, so that the log exposes
 * them.
 */
export const prmlProfile: Profile = {
  name: "prml",
  admits: `${PRML_CONTENT_TYPE}, or a hash-only payload, which is the 32 bytes of its SHA-256`,

  appliesTo: mayBePrml,

  validateStatement(statement) {
    if (statement.message.unprotected.size > 0) {
      throw new BeforehandError("off-profile", "a PRML statement's unprotected header must be empty");
    }
    const { digest, priorHash } = readCriteria(statement);
    const predecessor = priorHash === undefined ? undefined : fromHex(priorHash);
    return { digest: fromHex(digest), predecessor, exceededLimit: describeOversizedHeader(statement) };
  },
};

function describeOversizedHeader({ message, iss, sub, chain = [] }: Statement): string | undefined {
  if (message.protectedBytes.length <= MAX_HEADER_BYTES) return undefined;
  const exemptParts = [encodeUtf8(iss), encodeUtf8(sub), ...chain];
  const byteCount = exemptParts.reduce((rest, { length }) => rest - length, message.protectedBytes.length);
  if (byteCount <= MAX_HEADER_BYTES) return undefined;
  return `a PRML statement's protected header has ${byteCount} bytes apart from iss, sub and its issuer's certificates; the limit is ${MAX_HEADER_BYTES}`;
}
