import type { Context, Hono } from "hono";
import type { Log } from "../log/log.ts";
import { NO_STORE } from "./response.ts";

/** These paths are exempt from rate limits. `/livez` and `/readyz` also need no token. */
export const HEALTH_PATHS: readonly string[] = ["/healthz", "/livez", "/readyz"];

export function addHealthRoutes(app: Hono, log: Log): void {
  const respondOk = (c: Context, details = {}): Response => c.json({ status: "ok", ...details }, 200, NO_STORE);

  app.get("/healthz", async (c) => {
    const [{ size }, time] = [await log.reader.getHead(), new Date(await log.clock())];
    return respondOk(c, { fingerprint: log.fingerprint, size, time });
  });

  // A restart does not fix a database outage, so liveness does not query the database.
  app.get("/livez", (c) => respondOk(c));

  app.get("/readyz", async (c) => {
    await log.checkReady();
    return respondOk(c);
  });
}
