import {
  readSignedFiles,
  type SignedFile,
  type Submission,
  submitFiles,
} from "../../../../profiles/prml/files/submit.ts";
import { findUnsealingError, type SubmitOptions } from "../../../../profiles/prml/issue/preflight.ts";
import { describeSign1 } from "../../../core/scitt/describe.ts";
import { BeforehandError, ERRORS, EXIT, toBeforehandError } from "../../../util/errors.ts";
import { formatCount, formatRfc3339 } from "../../../util/text.ts";
import type { CommonFlags } from "../flags.ts";
import { formatErrorMessage } from "../hints/index.ts";
import { formatOutline, type Report } from "../output.ts";
import { connectToAnyService } from "../session.ts";
import { createProgressBar } from "../terminal.ts";

export async function runSubmit(
  paths: string[],
  flags: CommonFlags & SubmitOptions & { readonly dryRun?: boolean },
): Promise<Report> {
  const files = await readSignedFiles(paths);
  if (flags.dryRun) return createSubmitDryRunReport(files, flags);
  const connection = await connectToAnyService(flags);
  const onProgress = createProgressBar("submitting");
  const outcomes = new Map<string, Submission>();
  try {
    for await (const submission of submitFiles(files, connection, flags)) {
      outcomes.set(submission.path, submission);
      onProgress?.(outcomes.size, files.length);
    }
  } catch (error) {
    const { code } = toBeforehandError(error);
    const resumeHint = `${outcomes.size} of ${files.length} are processed; run the same command again for the rest`;
    throw new BeforehandError(code, `${formatErrorMessage(error)}\n${resumeHint}`, { cause: error });
  }
  return createSubmissionReport(files.map(({ path }) => outcomes.get(path) as Submission));
}

function createSubmissionReport(submissions: readonly Submission[]): Report {
  const countByStatus = (expectedStatus: Submission["status"]): number =>
    submissions.filter(({ status }) => status === expectedStatus).length;
  const [registered, alreadyRegistered, rejectedCount] = [
    countByStatus("registered"),
    countByStatus("already-registered"),
    countByStatus("refused"),
  ];
  const results = submissions.map((submission) => {
    const { path, status } = submission;
    if (submission.status === "refused") return { path, status, detail: formatErrorMessage(submission.error) };
    const { index, time } = submission.inclusion;
    return { path, status, index, registeredNoLaterThan: time && formatRfc3339(time), evidence: submission.evidence };
  });
  const exitCodes = submissions.flatMap((submission) =>
    submission.status === "refused" ? ERRORS[submission.error.code].exit : [],
  );
  return {
    json: { registered, alreadyRegistered, refused: rejectedCount, results },
    lines: [
      ...results.map(
        ({ path, status, detail, index, evidence }) =>
          `${status.padEnd(18)} ${path}: ${detail ?? (index === undefined ? evidence : `entry ${index}`)}`,
      ),
      `${registered} registered, ${alreadyRegistered} already registered, ${rejectedCount} refused`,
    ],
    exit: exitCodes[0] ?? EXIT.ok,
  };
}

function createSubmitDryRunReport(files: readonly SignedFile[], { reveal }: SubmitOptions): Report {
  const descriptions = files.map(({ path, statement }) => {
    if (statement instanceof BeforehandError)
      throw new BeforehandError(statement.code, `${path}: ${statement.message}`, { reason: statement.reason });
    const error = reveal ? undefined : findUnsealingError(statement, []);
    if (error) throw new BeforehandError(error.code, `${path}: ${error.message}`, { reason: error.reason });
    return { path, ...describeSign1(statement.message) };
  });
  return {
    json: { dryRun: true, public: descriptions },
    lines: [
      `DRY RUN  nothing was sent. ${formatCount(files.length, "statement")} would become public:`,
      ...formatOutline(descriptions, "  "),
    ],
  };
}
