import { Hono } from "hono";
import { timingSafeEqual } from "hono/utils/buffer";
import * as v from "valibot";
import type { Registry } from "../../../profiles/pregen/registry/registry.ts";
import { splitSequence } from "../../core/cose/cbor.ts";
import { addErrorHandlers } from "../../service/http/problems.ts";
import { commitKeyChanges, convertKeyStateToJson, readKeyState } from "../../service/log/key-replacement.ts";
import { BeforehandError } from "../../util/errors.ts";
import { parseWithSchema } from "../../util/schemas.ts";
import { createProblemLogger, type Service } from "../shared/service.ts";
import { logger } from "./logger.ts";
import { createRegistryOperatorApp } from "./registry-operator.ts";
import { rateSchema } from "./settings.ts";

export const OPERATOR_PATH = "/operator/";

/**
 * Creates the routes behind `token`, `pregen init` and `policy replace-service-keys`, since only the Durable Object can
 * open its database. They stay available while a service key is missing.
 */
export function createOperatorApp(
  { log, tokens }: Service,
  operatorToken: string,
  registry: Registry | undefined,
): Hono {
  const app = addErrorHandlers(new Hono().basePath(OPERATOR_PATH), createProblemLogger(logger));

  app.use(async (c, next) => {
    if (!(await timingSafeEqual(`Bearer ${operatorToken}`, c.req.header("authorization") ?? ""))) {
      throw new BeforehandError("unauthorized", "this route requires the operator's token");
    }
    c.header("cache-control", "no-store");
    await next();
  });

  app.get("/tokens", async (c) => c.json({ tokens: await tokens.list() }));

  app.post("/tokens/:name", async (c) => {
    const name = c.req.param("name");
    const rateLimit = parseWithSchema(c.req.query("rate-limit"), v.optional(rateSchema), "rate-limit", "usage");
    return c.json({ name, rateLimit, token: await tokens.create(name, rateLimit) }, 201);
  });

  app.delete("/tokens/:name", async (c) => {
    await tokens.revoke(c.req.param("name"));
    return c.json({ revoked: c.req.param("name") });
  });

  app.get("/keys", async (c) => c.json(convertKeyStateToJson(await readKeyState(log))));

  app.post("/keys", async (c) => {
    const statements = splitSequence(new Uint8Array(await c.req.arrayBuffer()), "the request");
    if (statements.length === 0) throw new BeforehandError("usage", "the request body has no statements");
    return c.json({ indexes: await commitKeyChanges(log, statements) }, 201);
  });

  app.route("/pregen", createRegistryOperatorApp(registry));

  return app;
}
