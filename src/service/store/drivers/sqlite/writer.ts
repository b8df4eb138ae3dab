import { workerData } from "node:worker_threads";
import { serveThread } from "../../../../platform/thread.ts";
import { connectSqlite } from "./connection.ts";

// The writer thread's entry point. Writing here keeps disk syncs from blocking the main thread.

const { write, close } = connectSqlite(workerData as string);
serveThread(write, close);
