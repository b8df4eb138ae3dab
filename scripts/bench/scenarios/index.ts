import type { Scenario } from "../scenario.ts";
import { audit } from "./audit.ts";
import { ceiling } from "./ceiling.ts";
import { commands } from "./commands.ts";
import { growth } from "./growth.ts";
import { history } from "./history.ts";
import { isolation } from "./isolation.ts";
import { enrolment, issuers } from "./issuers.ts";
import { largeLog } from "./large-log.ts";
import { library } from "./library.ts";
import { pages } from "./pages.ts";
import { postgres } from "./postgres.ts";
import { pregen } from "./pregen.ts";
import { reads } from "./reads.ts";
import { batch, concurrent, latency } from "./registration.ts";
import { workerd } from "./workerd.ts";

/** The scenarios by command-line name, in execution order. */
export const SCENARIOS: Readonly<Record<string, Scenario>> = {
  concurrent,
  latency,
  batch,
  issuers,
  enrolment,
  workerd,
  postgres,
  pregen,
  ceiling,
  commands,
  library,
  history,
  growth,
  reads,
  audit,
  "large-log": largeLog,
  pages,
  isolation,
};
