// beforehand/server

export { type AuditRun, auditDatabase, auditUrl, type DatabaseAudit } from "./apps/server/audit.ts";
export { type Server, type ServerOptions, startServer } from "./apps/server/server.ts";
export { startWitness, type WitnessServer, type WitnessServerOptions } from "./apps/server/witness-server.ts";
export type { Logger } from "./apps/shared/service.ts";
export type { Audit } from "./service/audit/audit.ts";
export { type CopyOptions, copyLog } from "./service/audit/copy.ts";
export { type LogSource, openLogSource } from "./service/audit/source.ts";
export { type AppOptions, createApp } from "./service/http/app.ts";
export { CosignatureCollector, type WitnessStatus } from "./service/log/cosignature-collector.ts";
export type { LogKeys } from "./service/log/keyring.ts";
export { Log, type LogOptions, type Registration } from "./service/log/log.ts";
export type { Commitment, Profile } from "./service/log/profile.ts";
export type { Store } from "./service/log/store.ts";
export { Tlog, type TlogStore } from "./service/log/tlog.ts";
export { createSqlBulkReader } from "./service/store/bulk-reader.ts";
export { openSqliteStore } from "./service/store/drivers/sqlite/database.ts";
