import * as fc from "fast-check";
import { expect } from "vitest";

/** Returns a matcher for a `BeforehandError` with `code`, whose message contains `messagePart`. */
export function matchBeforehandError(code, messagePart = "") {
  return expect.objectContaining({ name: "BeforehandError", code, message: expect.stringContaining(messagePart) });
}

/** Returns a fast-check arbitrary of `bytes` with one to three insertions, deletions or replacements. */
export function createMutationArbitrary(bytes) {
  const edit = fc.tuple(fc.nat(bytes.length), fc.nat(3), fc.uint8Array({ maxLength: 3 }));
  return fc.array(edit, { minLength: 1, maxLength: 3 }).map((edits) => {
    const mutant = [...bytes];
    for (const [offset, removed, inserted] of edits) mutant.splice(offset, removed, ...inserted);
    return Uint8Array.from(mutant);
  });
}
