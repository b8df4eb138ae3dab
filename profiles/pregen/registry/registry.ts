import { createSingleFlight } from "../../../src/util/time.ts";
import type { Vault } from "../format/vault.ts";
import { Anchoring, type AnchorLog } from "./anchoring.ts";
import { NAME_INDEXING } from "./look-alikes.ts";
import { createLossRecovery } from "./loss.ts";
import { createMasterKeyRotation, MASTER_KEY_ROTATION } from "./master-key.ts";
import { runJob } from "./state/jobs.ts";
import { SINGLETON_ID } from "./state/records.ts";
import { Sequencer, type SequencerOptions } from "./state/sequencer.ts";
import type { RegistryStore } from "./state/store.ts";

/** A PRE-GEN registry without its HTTP layer. */
export class Registry {
  readonly store: RegistryStore;
  readonly vault: Vault;
  readonly sequencer: Sequencer;
  /** The runtime calls its `anchorEvents` about once a second. */
  readonly anchoring: Anchoring;
  readonly #log: AnchorLog;
  #isStarted = false;

  constructor(log: AnchorLog, options: SequencerOptions) {
    this.store = options.store;
    this.vault = options.vault;
    this.sequencer = new Sequencer(options);
    this.anchoring = new Anchoring(options.store, log);
    this.#log = log;
  }

  /** No request may be served until this is true. */
  get isStarted(): boolean {
    return this.#isStarted;
  }

  /** Checks the master key and the stored events, then completes pending jobs. After a failure it can be called again. */
  readonly start: () => Promise<void> = createSingleFlight(async () => {
    if (!this.#isStarted) await this.#start();
    this.#isStarted = true;
  });

  async #start(): Promise<void> {
    const { store, vault, sequencer } = this;
    const { roots } = this.#log;
    const config = await store.get("config", SINGLETON_ID);
    if (!config) return;
    await vault.getSigner(config.current_key);
    await roots.requireExtendedBy(store);

    const loss = await store.get("loss", SINGLETON_ID);
    if (loss) await runJob(sequencer, createLossRecovery(loss, await roots.getLogSize()));
    const hasRotated = vault.masterKeyCount > 1 || (await store.get("job", MASTER_KEY_ROTATION));
    if (hasRotated) await runJob(sequencer, createMasterKeyRotation(vault));
    await runJob(sequencer, NAME_INDEXING);
  }
}
