import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { BeforehandError, EXIT } from "../../../util/errors.ts";
import { startServer } from "../../server/server.ts";
import type { Report } from "../output.ts";
import { runBundle } from "./bundle.ts";
import { runHistory } from "./history.ts";
import { runInit } from "./init.ts";
import { runKeygen } from "./keygen.ts";
import { runAmend, runRegister } from "./register.ts";
import { runTrustAdd } from "./trust.ts";
import { runVerify } from "./verify.ts";

const MANIFEST_PATH = "claim.prml.yaml";

interface DemoStep {
  readonly description: string;
  readonly command: string;
  readonly report: Report;
}

/** Runs the real commands against a temporary log and key, and reports each step. */
export async function runDemo(): Promise<Report> {
  const [originalDirectory, temporaryDirectory] = [process.cwd(), await mkdtemp(join(tmpdir(), "beforehand-demo-"))];
  try {
    process.chdir(temporaryDirectory);
    const steps = await runDemoSteps();
    return {
      json: {
        scenes: steps.map(({ description, command, report }) => ({ story: description, command, result: report.json })),
      },
      lines: steps.flatMap(({ description, command, report }) => [
        `# ${description}`,
        `$ beforehand ${command}`,
        ...report.lines,
        ...(report.exit ? [`(exit ${report.exit})`] : []),
        "",
      ]),
    };
  } finally {
    process.chdir(originalDirectory);
    await rm(temporaryDirectory, { recursive: true, force: true });
  }
}

async function runDemoSteps(): Promise<DemoStep[]> {
  const steps: DemoStep[] = [];
  const runStep = async (
    description: string,
    command: string,
    pendingReport: Promise<Report>,
    expectedExit: number = EXIT.ok,
  ): Promise<void> => {
    const report = await pendingReport;
    if ((report.exit ?? EXIT.ok) !== expectedExit) throw new BeforehandError("internal", report.lines.join("\n"));
    steps.push({ description, command, report });
  };

  const server = await startServer({ data: "log", heads: "heads", port: 0 });
  const flags = { service: server.url, key: "key.jwk", trust: "trust.json" };
  try {
    await runKeygen({ out: flags.key });
    await runTrustAdd(server.url, flags);
    await writeFile("questions.jsonl", '{"question": "2 + 2", "answer": "4"}\n');
    const criteria = { metric: "accuracy", comparator: ">=", threshold: "0.9", dataset: "questions.jsonl" };
    const criteriaFlags = "--metric accuracy --comparator '>=' --threshold 0.9 --dataset questions.jsonl";
    await runStep(
      "An evaluator writes its pass criteria in a manifest.",
      `init ${MANIFEST_PATH} ${criteriaFlags}`,
      runInit(MANIFEST_PATH, { ...flags, ...criteria }),
    );
    await runStep(
      "It signs the manifest, and the log returns a receipt.",
      `register ${MANIFEST_PATH}`,
      runRegister(MANIFEST_PATH, flags),
    );

    const verifyFlags = { ...flags, observed: 0.871 };
    const verifyCommand = `verify ${MANIFEST_PATH} --observed 0.871`;
    await runStep(
      "The model scores 0.871, which is below the threshold.",
      verifyCommand,
      runVerify(MANIFEST_PATH, verifyFlags),
      EXIT.criteriaNotMet,
    );
    await writeFile(
      MANIFEST_PATH,
      (await readFile(MANIFEST_PATH, "utf8")).replace("threshold: 0.9", "threshold: 0.85"),
    );
    await runStep(
      "Someone lowers the threshold to 0.85 without registering the change.",
      verifyCommand,
      runVerify(MANIFEST_PATH, verifyFlags),
      EXIT.evidence,
    );
    await runStep(
      "Criteria can change, but only through a registered amendment.",
      `amend ${MANIFEST_PATH}`,
      runAmend(MANIFEST_PATH, flags),
    );
    await runStep(
      "Anyone can read how they changed, and when.",
      `history ${MANIFEST_PATH}`,
      runHistory(MANIFEST_PATH, flags),
    );
    const bundleFlags = { ...flags, out: "claim.bundle" };
    await runStep(
      "An auditor gets one file.",
      `bundle ${MANIFEST_PATH} --out claim.bundle`,
      runBundle(MANIFEST_PATH, bundleFlags),
    );
  } finally {
    await server.close();
  }
  const offlineVerification = runVerify("claim.bundle", { ...flags, observed: 0.871 });
  await runStep(
    "The service is stopped, and the bundle still verifies.",
    "verify claim.bundle --observed 0.871",
    offlineVerification,
  );
  return steps;
}
