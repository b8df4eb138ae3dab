// A revealed manifest's statement is dated by the reveal. Its file also carries the sealed statement, which is older.

import { isBytes } from "../../src/core/cose/cbor.ts";
import { mergeEvidence } from "../../src/core/scitt/merge.ts";
import { parseStatement, type Statement } from "../../src/core/scitt/statement.ts";
import { encodeTransparentStatement } from "../../src/core/scitt/transparent.ts";
import { BeforehandError, tryOrUndefined } from "../../src/util/errors.ts";
import { tryReadCriteria } from "./statement.ts";

/** Our extension, unprotected: the Transparent Statement that first registered the same digest. */
const EARLIEST_REGISTRATION_LABEL = "beforehand.earliest";

/** Returns `statement` with `earliest` in its unprotected header. The signed and logged bytes do not change. */
export function attachEarliestRegistration(statement: Statement, earliest: Statement): Statement {
  const { message } = statement;
  const unprotected = new Map(message.unprotected).set(
    EARLIEST_REGISTRATION_LABEL,
    encodeTransparentStatement(earliest),
  );
  return { ...statement, message: { ...message, unprotected } };
}

/** Attaches `candidate` if it is the hash-only statement whose manifest `statement` reveals. */
export function withEarliestRegistration(statement: Statement, candidate: Statement | undefined): Statement {
  if (!candidate || candidate.iss !== statement.iss) return statement;
  const [sealed, revealed] = [tryReadCriteria(candidate), tryReadCriteria(statement)];
  const isReveal = sealed?.mode === "hash-only" && revealed?.mode === "full" && sealed.digest === revealed.digest;
  return isReveal ? attachEarliestRegistration(statement, candidate) : statement;
}

/** Like `mergeEvidence`, but also merges the attached earliest registration, which `mergeEvidence` discards. */
export function mergeRegistrations(storedBytes: Uint8Array, fresh: Statement): Statement {
  const stored = tryOrUndefined(() => {
    const statement = parseStatement(storedBytes);
    return getEarliestRegistration(statement) ?? statement;
  });
  const attached = getEarliestRegistration(fresh);
  const earliest =
    stored && attached ? mergeEvidence(encodeTransparentStatement(stored), attached) : (attached ?? stored);
  return withEarliestRegistration(mergeEvidence(storedBytes, fresh), earliest);
}

/** Returns the attached Transparent Statement, unverified. Throws `malformed` if the header contains anything else. */
export function getEarliestRegistration({ message }: Statement): Statement | undefined {
  const bytes = message.unprotected.get(EARLIEST_REGISTRATION_LABEL);
  if (bytes === undefined) return undefined;
  if (isBytes(bytes)) return parseStatement(bytes);
  throw new BeforehandError("malformed", `header "${EARLIEST_REGISTRATION_LABEL}" must be a byte string`);
}
