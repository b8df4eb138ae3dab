import { once } from "node:events";
import { createRequire } from "node:module";
import { type MessagePort, parentPort, Worker } from "node:worker_threads";
import { decode, encode } from "cborg";
import { createTokenizer } from "../core/cose/cbor.ts";
import { getErrorMessage } from "../util/errors.ts";

// A message is sent as one CBOR buffer. Structured cloning is slower for many small byte strings, and copies the whole
// buffer behind each view. It is faster for long text.

type RequestMessage<Request> = Uint8Array | { cloned: Request } | null;
type ResponseMessage<Result> = { result: Result } | { error: string };

/** A worker thread that handles calls in order. */
export class Thread<Request, Result> {
  readonly #worker: Worker;
  readonly #pendingCalls: { resolve(result: Result): void; reject(error: Error): void }[] = [];
  #stoppedError: Error | undefined;

  /** @param entry A name from `imports` in package.json, which resolves from source, build and bundle. */
  static async start<Request, Result>(entry: string, workerData?: unknown): Promise<Thread<Request, Result>> {
    const resourceLimits = { maxYoungGenerationSizeMb: 16 };
    const worker = new Worker(createRequire(import.meta.url).resolve(entry), {
      workerData,
      resourceLimits,
      execArgv: [],
    });
    await once(worker, "message");
    return new Thread(worker);
  }

  private constructor(worker: Worker) {
    this.#worker = worker;
    // No "error" listener: a crash of the thread terminates the process, so that it restarts in a consistent state.
    worker.on("message", (bytes: Uint8Array) => {
      const response = decodeMessage<ResponseMessage<Result>>(bytes);
      const call = this.#pendingCalls.shift();
      if ("error" in response) call?.reject(new Error(response.error));
      else call?.resolve(response.result);
    });
  }

  /** The number of calls that await a response. */
  get pendingCallCount(): number {
    return this.#pendingCalls.length;
  }

  call(request: Request, isMostlyText = false): Promise<Result> {
    return new Promise((resolve, reject) => {
      if (this.#stoppedError) throw this.#stoppedError;
      if (isMostlyText) this.#worker.postMessage({ cloned: request });
      else postEncoded(this.#worker, request);
      this.#pendingCalls.push({ resolve, reject });
    });
  }

  /** Stops the thread after the pending calls have completed. */
  async stop(): Promise<void> {
    if (this.#stoppedError) return;
    this.#stoppedError = new Error("the thread has been stopped");
    this.#worker.postMessage(null);
    await once(this.#worker, "exit");
  }
}

/** The worker's side of a `Thread`. Calls `handleRequest` for one request at a time. */
export function serveThread<Request, Result>(
  handleRequest: (request: Request) => Result | Promise<Result>,
  onStop?: () => void,
): void {
  const port = parentPort as MessagePort;
  const handleMessage = async (request: RequestMessage<Request>): Promise<void> => {
    if (request === null) {
      onStop?.();
      return port.close();
    }
    try {
      postEncoded(port, { result: await handleRequest("cloned" in request ? request.cloned : decodeMessage(request)) });
    } catch (error) {
      postEncoded(port, { error: getErrorMessage(error) });
    }
  };
  let queue = Promise.resolve();
  port.on("message", (request: RequestMessage<Request>) => {
    queue = queue.then(() => handleMessage(request));
  });
  port.postMessage("ready");
}

function postEncoded(port: MessagePort | Worker, message: unknown): void {
  const bytes = encode(message);
  port.postMessage(bytes, [bytes.buffer as ArrayBuffer]);
}

function decodeMessage<Message>(bytes: Uint8Array): Message {
  return decode(bytes, { tokenizer: createTokenizer(bytes, { allowBigInt: true }) });
}
