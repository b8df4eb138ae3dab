// An .eval log is a ZIP archive. Its header.json, written last, is a .json log without the rows.

import * as v from "valibot";
import type { Candidate } from "./candidate.ts";
import { createUnfinishedCandidate, getLogCandidates, Log, Spec } from "./inspect.ts";
import { type RowHandlers, Sample } from "./inspect-rows.ts";
import { createProjection, validateShape } from "./json.ts";
import { JsonParser } from "./json-parser.ts";
import { type MemberSink, readZipMembers } from "./zip.ts";

export async function readEvalArchive(path: string): Promise<Candidate[]> {
  const log = await readMember(path, "header.json", Log);
  if (log) return getLogCandidates(log, (handlers) => readRows(path, handlers));
  const start = await readMember(path, "_journal/start.json", v.object({ eval: Spec }));
  return [
    createUnfinishedCandidate(start?.eval, "the log has no header.json, so the run is in progress or was killed"),
  ];
}

async function readMember<Schema extends v.GenericSchema>(
  path: string,
  memberName: string,
  schema: Schema,
): Promise<v.InferOutput<Schema> | undefined> {
  let document: v.InferOutput<Schema> | undefined;
  const createSink = createSinkFactory(schema, (output) => {
    document = output;
  });
  await readZipMembers(path, (name) => (name === memberName ? createSink : undefined));
  return document;
}

/** summaries.json would be quicker to read than the samples, but it omits each score's edit history. */
function readRows(path: string, { onSample, reductionsSchema }: RowHandlers): Promise<void> {
  const createSampleSink = createSinkFactory(Sample, onSample);
  return readZipMembers(path, (name) => {
    if (name === "reductions.json") return createSinkFactory(reductionsSchema);
    return name.startsWith("samples/") && name.endsWith(".json") ? createSampleSink : undefined;
  });
}

/** Each sink parses one member through `schema`, and passes the result to `onDocument`. */
function createSinkFactory<Schema extends v.GenericSchema>(
  schema: Schema,
  onDocument: (document: v.InferOutput<Schema>) => void = () => {},
): () => MemberSink {
  const projection = createProjection(schema);
  return () => {
    const parser = new JsonParser(projection);
    return { write: (chunk) => parser.write(chunk), end: () => onDocument(validateShape(schema, parser.end())) };
  };
}
