// beforehand/node: the file operations of the CLI, as a library. It loads no database and no native module.

export {
  type Artifact,
  type ArtifactOptions,
  type ArtifactRegistration,
  type RegisterArtifactOptions,
  signArtifact,
} from "../profiles/general/issue.ts";
export type {
  ArtifactVerification,
  VerifyArtifactOptions,
} from "../profiles/general/verify.ts";
export { type BundleOptions, bundleFile, type WrittenBundle } from "../profiles/prml/files/bundle.ts";
export { hashDataset } from "../profiles/prml/files/dataset.ts";
export { type FileHistory, fetchFileHistory } from "../profiles/prml/files/history.ts";
export { type InitOptions, initFile } from "../profiles/prml/files/init.ts";
export { type IssueOptions, type Plan, planFile, writePlan } from "../profiles/prml/files/plan.ts";
export { type FileRegistration, registerFile, signFile } from "../profiles/prml/files/register.ts";
export { type SealedFile, sealFile } from "../profiles/prml/files/seal.ts";
export { readSignedFiles, type Submission, submitFiles } from "../profiles/prml/files/submit.ts";
export { type VerifyFileOptions, verifyFile } from "../profiles/prml/files/verify.ts";
export type { Observation } from "../profiles/prml/results/observation.ts";
export { readResults } from "../profiles/prml/results/read.ts";
export { isArtifact, readArtifact, registerArtifact, verifyArtifact } from "./apps/shared/artifacts.ts";
export { createKeyFile, parsePrivateKey, readKeyFile } from "./platform/key-file.ts";
export { readTrustFile, updateTrustFile } from "./platform/trust-file.ts";
