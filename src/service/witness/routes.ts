import { type Context, Hono } from "hono";
import { MAX_MESSAGE_BYTES, parseAddCheckpoint, SIZE_MEDIA_TYPE } from "../../core/tlog/add-checkpoint.ts";
import { readAtMost } from "../../util/bytes.ts";
import { BeforehandError, ERRORS } from "../../util/errors.ts";
import { type Rate, RateLimiter } from "../http/rate-limit.ts";
import { awaitBody, normalizeClientAddress } from "../http/request.ts";
import { NO_STORE } from "../http/response.ts";
import type { Witness } from "./witness.ts";

export interface WitnessAppOptions {
  readonly rateLimit: Rate;
  readonly getClientAddress: (c: Context) => string;
  readonly onError?: ((error: unknown) => void) | undefined;
}

/** Creates the HTTP app of a C2SP tlog-witness. */
export function createWitnessApp(witness: Witness, { rateLimit, getClientAddress, onError }: WitnessAppOptions): Hono {
  const app = new Hono();

  const limiter = new RateLimiter();
  app.use((c, next) => {
    if (rateLimit !== "off") limiter.admit(normalizeClientAddress(getClientAddress(c)), rateLimit);
    return next();
  });

  app.post("/add-checkpoint", async (c) => {
    const body = await awaitBody(readAtMost(c.req.raw.body, MAX_MESSAGE_BYTES), MAX_MESSAGE_BYTES);
    const { status, line } = await witness.addCheckpoint(parseAddCheckpoint(new TextDecoder().decode(body)));
    return c.body(line, status, { "content-type": status === 409 ? SIZE_MEDIA_TYPE : "text/plain; charset=utf-8" });
  });

  app.get("/:originHash/checkpoint", async (c) => {
    const note = await witness.findCheckpoint(c.req.path);
    if (!note) throw new BeforehandError("not-found", "this witness has cosigned no checkpoint for that origin hash");
    return c.text(note, 200, NO_STORE);
  });

  app.get("/key", (c) => c.text(`${witness.key.vkey}\n`));

  app.get("/refusals", async (c) => c.json(await witness.listRejections()));

  app.onError((error, c) => {
    if (error instanceof BeforehandError) {
      if (error.retryAfter) c.header("retry-after", `${error.retryAfter}`);
      return c.text(`${error.message}\n`, ERRORS[error.code].status);
    }
    onError?.(error);
    return c.text("internal error in the witness; nothing was cosigned\n", 500);
  });

  return app;
}
