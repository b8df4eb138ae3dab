import type { Hono } from "hono";
import { MEDIA_TYPE } from "../../core/scitt/scrapi.ts";
import { encodeWitnessProof } from "../../core/scitt/witnessed.ts";
import { encodeNote } from "../../core/tlog/note.ts";
import { parseTilePath } from "../../core/tlog/tile.ts";
import { joinBytes } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import type { Tlog } from "../log/tlog.ts";
import { recordReadWork } from "./read-cost.ts";
import { parseEntryIndex } from "./request.ts";
import { createResponse, IMMUTABLE, NO_STORE } from "./response.ts";

const TEXT_TYPE = "text/plain; charset=utf-8";

/** Adds the C2SP tlog-tiles routes and the route for collected cosignatures. */
export function addTlogRoutes(app: Hono, tlog: Tlog): void {
  app.get("/checkpoint", async () =>
    createResponse(encodeNote((await tlog.signCheckpoint()).note), TEXT_TYPE, { "cache-control": "public, max-age=1" }),
  );

  app.get("/checkpoint/key", async () => createResponse(`${await tlog.getVkey()}\n`, TEXT_TYPE, NO_STORE));

  app.get("/tile/*", async (c) => {
    const tile = parseTilePath(c.req.path.slice(1));
    if (!tile) throw new BeforehandError("not-found", `${quote(c.req.path)} is not the path of a tile`);
    recordReadWork(c, { row: tile.width });
    return createResponse(await tlog.readTile(tile), "application/octet-stream", IMMUTABLE);
  });

  app.get("/entries/:id/witnesses", async (c) => {
    const proofs = await tlog.getWitnessProofs(parseEntryIndex(c.req.param("id")));
    return createResponse(joinBytes(proofs.map(encodeWitnessProof)), MEDIA_TYPE.sequence, NO_STORE);
  });
}
