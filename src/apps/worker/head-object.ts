import { DurableObject } from "cloudflare:workers";
import { DAY_MS, MAX_DOWNTIME_MS } from "../../service/log/clock.ts";
import type { HeadRecord } from "../../service/log/rollback-guard.ts";

const STORAGE_KEY = "head";

/** Stores the log's head record in a separate object, so that restoring the log's object does not change it. */
export class HeadObject extends DurableObject<unknown> {
  read(): Promise<HeadRecord | undefined> {
    return this.ctx.storage.get(STORAGE_KEY);
  }

  async write(record: HeadRecord): Promise<void> {
    if (record.time !== (await this.read())?.time) await this.ctx.storage.setAlarm(Date.now() + DAY_MS);
    await this.ctx.storage.put(STORAGE_KEY, record);
  }

  /** An idle log's object is never woken. This daily clock reading keeps its idle time from counting as downtime. */
  async alarm(): Promise<void> {
    const [record, now] = [await this.read(), Date.now()];
    if (record?.time && now > record.time && now - record.time <= MAX_DOWNTIME_MS) {
      await this.ctx.storage.put(STORAGE_KEY, { ...record, time: now });
    }
    await this.ctx.storage.setAlarm(now + DAY_MS);
  }
}
