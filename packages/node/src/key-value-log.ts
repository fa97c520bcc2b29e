import { crc32 } from 'node:zlib'
import { AppendLog, type LogFraming, syncFile } from '#file-system'
import { type Bytes, MiB } from '#protocol'
import type { Mutations } from '#storage'

const FRAMING: LogFraming = { header: 'tabcast-log 1', computeChecksum: (json) => String(crc32(json)) }
/** The log is compacted when it exceeds twice the size of its live entries by this much. */
const COMPACTION_SLACK_BYTES = 1 * MiB

/** The mutations of one transaction. A value is in base64, or `null` for a deletion. */
type TransactionLine = [key: string, value: string | null][]

/** A key-value table, persisted as an append log with one line per transaction. */
export class KeyValueLog {
  readonly #log: AppendLog<TransactionLine>
  #fileBytes = 0
  #compactionThresholdBytes = 0

  constructor(path: string) {
    this.#log = new AppendLog(path, FRAMING)
  }

  /** Creates the file if it is missing, and returns its entries. Call this before any other method. */
  async open(): Promise<Map<string, Bytes>> {
    const entries = await this.read()
    this.#fileBytes ||= await this.#log.replace([])
    this.#compactionThresholdBytes = getCompactionThreshold(entries)
    return entries
  }

  async read(): Promise<Map<string, Bytes>> {
    const { records, fileBytes } = await this.#log.read()
    this.#fileBytes = fileBytes
    const entries = new Map<string, Bytes>()
    for (const [key, value] of records.flat()) {
      if (value === null) entries.delete(key)
      else entries.set(key, Uint8Array.fromBase64(value))
    }
    return entries
  }

  async append(mutations: Mutations): Promise<void> {
    this.#fileBytes = await this.#log.append([encodeTransaction(mutations)])
  }

  sync(): Promise<void> {
    return syncFile(this.#log.path)
  }

  async compactIfNeeded(): Promise<void> {
    if (this.#fileBytes < this.#compactionThresholdBytes) return
    // Backs off if the compaction fails.
    this.#compactionThresholdBytes *= 2
    const entries = await this.read()
    this.#fileBytes = await this.#log.replace(entries.entries().map((entry) => encodeTransaction([entry])))
    this.#compactionThresholdBytes = getCompactionThreshold(entries)
  }
}

function encodeTransaction(mutations: Iterable<[string, Bytes | undefined]>): TransactionLine {
  return Array.from(mutations, ([key, value]) => [key, value?.toBase64() ?? null])
}

function getCompactionThreshold(entries: ReadonlyMap<string, Bytes>): number {
  let liveBytes = 0
  for (const [key, value] of entries) liveBytes += key.length + (value.length * 4) / 3
  return 2 * liveBytes + COMPACTION_SLACK_BYTES
}
