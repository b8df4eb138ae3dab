import { splitSequence } from "../../src/core/cose/cbor.ts";
import { MAX_BATCH_STATEMENTS, MEDIA_TYPE, parseProblemDetail } from "../../src/core/scitt/scrapi.ts";
import type { HttpResponse } from "./keep-alive.ts";

/** An HTTP route that registers statements. */
export interface Route {
  readonly path: string;
  readonly type: string;
  readonly statementsPerRequest: number;
  /** Returns a receipt or an error message for each statement in the request. */
  parseOutcomes(response: HttpResponse, statementCount: number): (Uint8Array | string)[];
}

/** The first byte of a tagged COSE_Sign1. Problem details start with a map header instead. */
const SIGN1_FIRST_BYTE = 0xd2;

export const SINGLE_ROUTE: Route = {
  path: "/entries",
  type: MEDIA_TYPE.cose,
  statementsPerRequest: 1,
  parseOutcomes: (response) => [response.status === 201 ? response.body : formatErrorResponse(response)],
};

export const BATCH_ROUTE: Route = {
  path: "/entries/batch",
  type: MEDIA_TYPE.sequence,
  statementsPerRequest: MAX_BATCH_STATEMENTS,
  parseOutcomes(response, statementCount) {
    if (response.status !== 200) return Array(statementCount).fill(formatErrorResponse(response));
    const items = splitSequence(response.body, "the response");
    if (items.length !== statementCount)
      throw new Error(`the response has ${items.length} items, expected ${statementCount}`);
    return items.map((item) =>
      item[0] === SIGN1_FIRST_BYTE ? item : (parseProblemDetail(item) ?? "neither receipt nor problem"),
    );
  },
};

function formatErrorResponse({ status, body }: HttpResponse): string {
  return `status ${status}, ${parseProblemDetail(body) ?? "no problem details"}`;
}
