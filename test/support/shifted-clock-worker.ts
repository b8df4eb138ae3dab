// A test variant of the Worker. Its clock starts CLOCK_OFFSET_MS ahead, and `GET /shift-clock?ms=N` sets that offset.
import { env } from "cloudflare:workers";
import worker from "../../src/apps/worker/index.ts";

export { HeadObject, LogObject } from "../../src/apps/worker/index.ts";

const readTrueTime = Date.now;
let offsetMs = Number(env.CLOCK_OFFSET_MS);
Date.now = () => readTrueTime() + offsetMs;

export default {
  fetch(request, ...args) {
    const { pathname, searchParams } = new URL(request.url);
    if (pathname !== "/shift-clock") return worker.fetch(request, ...args);
    offsetMs = Number(searchParams.get("ms"));
    return new Response();
  },
};
