// A test Worker that exposes a Durable Object's `Database` over HTTP. The URL path is the object's name.
import { DurableObject } from "cloudflare:workers";
import { decode, encode } from "cborg";
import { Conflict } from "../../src/service/store/database.ts";
import { createDurableObjectDatabase } from "../../src/service/store/drivers/durable-object.ts";

export { HeadObject } from "../../src/apps/worker/head-object.ts";

export class LogObject extends DurableObject {
  async fetch(request) {
    const [method, ...args] = decode(new Uint8Array(await request.arrayBuffer()));
    try {
      return new Response(encode((await createDurableObjectDatabase(this.ctx.storage)[method](...args)) ?? null));
    } catch (error) {
      return new Response(error.message, { status: error instanceof Conflict ? 409 : 400 });
    }
  }
}

export default { fetch: (request, env) => env.LOG.getByName(new URL(request.url).pathname).fetch(request) };
