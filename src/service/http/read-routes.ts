import type { Context, Hono } from "hono";
import { encodeCbor } from "../../core/cose/cbor.ts";
import { computeThumbprint, encodeCoseKey } from "../../core/cose/key.ts";
import type { PublicKey } from "../../core/crypto/keys.ts";
import { formatIssuerTopic } from "../../core/scitt/policy/change.ts";
import { MEDIA_TYPE } from "../../core/scitt/scrapi.ts";
import { joinBytes, toBase64Url } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import type { Log } from "../log/log.ts";
import { findEnrolledNames } from "../log/policy-cache.ts";
import { recordReadWork } from "./read-cost.ts";
import { parseEntryIndex, parseIntegerParameter, throwMissingParameter } from "./request.ts";
import { createResponse, NO_STORE, negotiateCoseType } from "./response.ts";

/** A receipt is not cacheable: it is re-signed once its key is marked compromised. */
const NEGOTIATED_HEADERS = { ...NO_STORE, vary: "accept" };

/** Adds the routes that issuers and verifiers read: receipts, histories, the policy and the keys. */
export function addReadRoutes(app: Hono, log: Log): void {
  app.get("/entries/:id", async (c) => {
    const [receipt] = await log.reader.getReceipts([parseEntryIndex(c.req.param("id"))]);
    return createResponse(receipt as Uint8Array, negotiateCoseType(c, MEDIA_TYPE.receipt), NEGOTIATED_HEADERS);
  });

  app.get("/entries/:id/statement", async (c) => {
    const statement = await log.reader.getEvidence(parseEntryIndex(c.req.param("id")));
    recordReadWork(c, { provedByte: statement.length });
    return createResponse(statement, negotiateCoseType(c, MEDIA_TYPE.statement), NEGOTIATED_HEADERS);
  });

  app.get("/history", async (c) => {
    const scope = { iss: c.req.query("iss") || throwMissingParameter("iss"), sub: c.req.query("sub") };
    const page = {
      from: parseIntegerParameter(c, "from"),
      size: parseIntegerParameter(c, "size"),
      limit: parseIntegerParameter(c, "limit"),
    };
    recordReadWork(c, { signature: 2 });
    return respondWithProofs(c, await log.histories.getPage({ ...scope, ...page }), MEDIA_TYPE.cbor);
  });

  app.get("/consistency", async (c) => {
    const receipt = await log.reader.getConsistencyReceipt(
      parseIntegerParameter(c, "from") ?? throwMissingParameter("from"),
      parseIntegerParameter(c, "to"),
    );
    return createResponse(receipt, negotiateCoseType(c, MEDIA_TYPE.receipt), NEGOTIATED_HEADERS);
  });

  app.get("/policy", async (c) => {
    const { iss, topic, key } = c.req.query();
    const names = key === undefined ? [] : findEnrolledNames(await log.reader.getPolicy(), key);
    const topics = [...(topic === undefined ? [] : [topic]), ...names.map(formatIssuerTopic)];
    const statements = await log.reader.getPolicyStatements(iss, ...topics);
    return respondWithProofs(c, joinBytes(statements), MEDIA_TYPE.sequence);
  });

  app.get("/policy/changes", async (c) => {
    const statements = await log.reader.getPolicyChanges(parseIntegerParameter(c, "from") ?? 0);
    return respondWithProofs(c, joinBytes(statements), MEDIA_TYPE.sequence);
  });

  // Retired keys are included, since their receipts remain valid. Compromised keys are omitted, since this format
  // cannot mark them.
  const listReceiptKeys = async (): Promise<PublicKey[]> =>
    (await log.reader.getPolicy()).serviceKeys
      .filter(({ purpose, compromised }) => purpose === "receipt" && !compromised)
      .map(({ key }) => key);

  app.get("/.well-known/scitt-keys", async () =>
    createResponse(encodeCbor((await listReceiptKeys()).map(encodeCoseKey)), MEDIA_TYPE.cbor, NO_STORE),
  );

  app.get("/.well-known/scitt-keys/:kid", async (c) => {
    const key = (await listReceiptKeys()).find((key) => toBase64Url(computeThumbprint(key)) === c.req.param("kid"));
    if (!key) throw new BeforehandError("no-such-key", `no receipt key has the kid ${quote(c.req.param("kid"))}`);
    return createResponse(encodeCbor(encodeCoseKey(key)), MEDIA_TYPE.cbor, NO_STORE);
  });
}

/** Responds with statements and their receipts, which cost more to build than to send. */
function respondWithProofs(c: Context, body: Uint8Array, type: string): Response {
  recordReadWork(c, { provedByte: body.length });
  return createResponse(body, type, NO_STORE);
}
