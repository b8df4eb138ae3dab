import { serveThread } from "../../platform/thread.ts";
import type { SubmittedStatement } from "../../service/log/admission.ts";
import { type PackedAdmission, packAdmission } from "../../service/log/admission-wire.ts";
import { createLocalAdmitter } from "./admission-pool.ts";

const admit = createLocalAdmitter();

serveThread(async (statements: readonly SubmittedStatement[]): Promise<PackedAdmission[]> => {
  const admissions = await admit(statements);
  return admissions.map((admission, i) => packAdmission(admission, statements[i] as SubmittedStatement));
});
