import { type Context, Hono } from "hono";
import { normalizeServiceUrl } from "../../client/transport.ts";
import { MAX_BATCH_BYTES, MEDIA_TYPE } from "../../core/scitt/scrapi.ts";
import { MAX_STATEMENT_BYTES } from "../../core/scitt/statement.ts";
import { addErrorHandlers } from "../../service/http/problems.ts";
import { awaitBody, checkBodyHeaders } from "../../service/http/request.ts";
import { createAdmitter } from "../../service/log/admission.ts";
import { readAtMost } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { PROFILES } from "../shared/profiles.ts";
import { createProblemLogger } from "../shared/service.ts";
import type { LogObject } from "./log-object.ts";
import { logger } from "./logger.ts";
import { ARRIVED_AT_HEADER, admitEagerly, admitLazily, type RemoteAdmission } from "./rpc.ts";

// The Worker verifies signatures, and scales horizontally. The app in the log's object produces the responses.

export { HeadObject } from "./head-object.ts";
export { LogObject } from "./log-object.ts";

type LogStub = Pick<LogObject, "fetch" | "register">;
type WorkerEnv = { Bindings: { readonly LOG: { getByName(name: string): LogStub } } };

const admit = createAdmitter(PROFILES);
const app: Hono<WorkerEnv> = addErrorHandlers(new Hono<WorkerEnv>(), createProblemLogger(logger));

// Cloudflare forwards plain HTTP unless the zone disables it. A redirect would let a client keep exposing its token.
app.use((c, next) => {
  normalizeServiceUrl(new URL(c.req.url).origin);
  return next();
});

app.post("/entries", async (c) => {
  const statement = await readTypedBody(c, [MEDIA_TYPE.cose, MEDIA_TYPE.statement], MAX_STATEMENT_BYTES);
  return registerStatements(c, statement, await admitEagerly(statement, admit));
});

app.post("/entries/batch", async (c) =>
  registerStatements(c, await readTypedBody(c, [MEDIA_TYPE.sequence], MAX_BATCH_BYTES), admitLazily(admit)),
);

// The body is buffered, because the platform reports an error if the object responds before it has consumed a stream.
app.all("*", async (c) => {
  const { raw } = c.req;
  const body = raw.body && ((await readBody(raw, MAX_BATCH_BYTES)) as BodyInit);
  const request = new Request(raw, { body, headers: addArrivalTime(raw.headers) });
  return callLogObject(c, (log) => log.fetch(request));
});

export default app;

function readTypedBody(c: Context, types: readonly string[], maxBytes: number): Promise<Uint8Array> {
  const isDeclared = checkBodyHeaders(c, types, maxBytes) !== undefined;
  return isDeclared ? awaitBody(c.req.raw.arrayBuffer(), maxBytes) : readBody(c.req.raw, maxBytes);
}

function readBody({ body }: Request, maxBytes: number): Promise<Uint8Array> {
  return awaitBody(readAtMost(body, maxBytes), maxBytes);
}

function addArrivalTime(requestHeaders: Headers): Headers {
  const headers = new Headers(requestHeaders);
  headers.set(ARRIVED_AT_HEADER, `${Date.now()}`);
  return headers;
}

async function registerStatements(
  c: Context<WorkerEnv>,
  body: Uint8Array,
  admission: RemoteAdmission,
): Promise<Response> {
  const request = { url: c.req.url, headers: [...addArrivalTime(c.req.raw.headers)], body };
  const response = await callLogObject(c, (log) => log.register(request, admission));
  return new Response(response.body, { status: response.status, headers: response.headers });
}

/** Calls the log's object. Throws `unavailable` if it is overloaded, was reset, or could not confirm a write. */
async function callLogObject<T>(c: Context<WorkerEnv>, call: (log: LogStub) => Promise<T>): Promise<T> {
  try {
    return await call(c.env.LOG.getByName("log"));
  } catch (cause) {
    const message = "the log's Durable Object did not respond; it is safe to send the request again";
    throw new BeforehandError("unavailable", message, { cause, retryAfter: 1 });
  }
}
