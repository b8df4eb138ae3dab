import { type Context, Hono } from "hono";
import type * as v from "valibot";
import {
  getKeyState,
  initializeRegistry,
  keyRecoverySchema,
  recoverKeys,
  registryInitSchema,
} from "../../../profiles/pregen/registry/manage/keys.ts";
import { issueOperatorToken, operatorTokenSchema } from "../../../profiles/pregen/registry/manage/parties.ts";
import type { Registry } from "../../../profiles/pregen/registry/registry.ts";
import { BeforehandError } from "../../util/errors.ts";
import { parseJson } from "../../util/schemas.ts";

/** The Worker's routes for `pregen init`, `pregen operator-token` and `pregen replace-keys`. The caller authenticates. */
export function createRegistryOperatorApp(registry: Registry | undefined): Hono {
  const app = new Hono();
  if (!registry) {
    return app.all("*", () => {
      throw new BeforehandError("usage", "a registry requires its master key in BEFOREHAND_PREGEN_KEY");
    });
  }

  app.post("/", async (c) => {
    const init = await parseBody(c, registryInitSchema);
    return c.json(await registry.sequencer.run((tx) => initializeRegistry(tx, init)), 201);
  });

  app.post("/token", async (c) => {
    const options = await parseBody(c, operatorTokenSchema);
    // Recovery from a loss would revoke a token that was issued before it.
    await registry.start();
    return c.json(await registry.sequencer.run((tx) => issueOperatorToken(tx, options)), 201);
  });

  // These two must work while the registry cannot start.
  app.get("/keys", async (c) => c.json(await getKeyState(registry.store)));
  app.put("/keys", async (c) => {
    const recovery = await parseBody(c, keyRecoverySchema);
    return c.json(await registry.sequencer.run((tx) => recoverKeys(tx, recovery)));
  });

  return app;
}

async function parseBody<T>(c: Context, schema: v.GenericSchema<unknown, T>): Promise<T> {
  return parseJson(new Uint8Array(await c.req.arrayBuffer()), schema, "the request", "usage");
}
