import { mkdirSync } from 'node:fs'
import { join } from 'node:path'
import { AppendLog, type DirectoryLock, lockDirectory } from '#file-system'

/** Lets a later run skip hashing a file whose `fingerprint` is unchanged. Journals of 0.1.0 do not have it. */
export interface InstalledState {
  readonly fingerprint: string
  /** That of the `OutputFile` whose content the file has. */
  readonly contentId: string
  readonly executable: boolean
}

export interface OwnedFile {
  /** Has several entries only after a crash, which leaves it unknown whether the file was replaced. */
  readonly digests: string[]
  readonly state?: InstalledState
}

type JournalRecord =
  | [kind: 'version', version: number]
  | [kind: 'file', path: string, digest: string, state?: InstalledState]
  | [kind: 'directory' | 'temporary', path: string]

/** A write-ahead log of what `get` created in one target, so that it still owns its files after a crash. */
export class TargetJournal {
  /** The newest version that has been installed, even partially. */
  version = 0
  readonly files = new Map<string, OwnedFile>()
  readonly directories = new Set<string>()
  readonly temporaryPaths = new Set<string>()
  readonly #log: AppendLog<JournalRecord>
  readonly #lock: DirectoryLock

  private constructor(log: AppendLog<JournalRecord>, lock: DirectoryLock) {
    this.#log = log
    this.#lock = lock
  }

  /** Rejects with `'refused'` while another process has `directory` open. */
  static async open(directory: string): Promise<TargetJournal> {
    mkdirSync(directory, { recursive: true, mode: 0o700 })
    const log = new AppendLog<JournalRecord>(join(directory, 'journal'))
    const journal = new TargetJournal(log, await lockDirectory(join(directory, 'lock')))
    try {
      for (const record of (await log.read()).records) journal.#apply(record)
      return journal
    } catch (error) {
      await journal.#lock.release()
      throw error
    }
  }

  append(records: JournalRecord[]): void {
    this.#log.appendSync(records)
    for (const record of records) this.#apply(record)
  }

  /** Compacts the log to the current state, and releases the lock. */
  async close(): Promise<void> {
    try {
      await this.#log.replace(this.#listRecords())
    } finally {
      await this.#lock.release()
    }
  }

  *#listRecords(): Generator<JournalRecord> {
    yield ['version', this.version]
    for (const [path, { digests, state }] of this.files) {
      for (const digest of digests) yield state ? ['file', path, digest, state] : ['file', path, digest]
    }
    for (const path of this.directories) yield ['directory', path]
    for (const path of this.temporaryPaths) yield ['temporary', path]
  }

  #apply(record: JournalRecord): void {
    if (record[0] === 'version') this.version = record[1]
    else if (record[0] === 'directory') this.directories.add(record[1])
    else if (record[0] === 'temporary') this.temporaryPaths.add(record[1])
    else if (record[0] === 'file') {
      const [, path, digest, state = this.files.get(path)?.state] = record
      // `state` describes `digests[0]`, so later digests are appended.
      const digests = [...new Set([...(this.files.get(path)?.digests ?? []), digest])]
      this.files.set(path, { digests, state })
    }
  }
}
