// A test variant of the Worker. `Date.now()` is frozen during writes, as it is in production while a timer is overdue.
import { LogObject as RealLogObject } from "../../src/apps/worker/index.ts";

export { default, HeadObject } from "../../src/apps/worker/index.ts";

export class LogObject extends RealLogObject {
  #overdueSince = Date.now();

  register(...args) {
    return this.#runWithFrozenClock(() => super.register(...args));
  }

  fetch(request) {
    return request.method === "POST" ? this.#runWithFrozenClock(() => super.fetch(request)) : super.fetch(request);
  }

  #runWithFrozenClock(handler) {
    const { now } = Date;
    Date.now = () => this.#overdueSince;
    return handler().finally(() => (Date.now = now));
  }
}
