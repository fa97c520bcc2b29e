import { appendFileSync } from 'node:fs'
import { open, readFile, rename, writeFile } from 'node:fs/promises'
import { dirname } from 'node:path'
import { TabcastError } from '#protocol'
import { ignoreErrorCodes } from './errno.ts'
import { syncDirectory } from './sync.ts'

const NEWLINE = 0x0a
const OWNER_ONLY_MODE = 0o600

export interface LogFraming {
  /** The first line of the file. Only `replace` writes it, so create a log that has a header with `replace([])`. */
  readonly header?: string
  /** If given, each line is `<checksum> <json>`. Otherwise it is `<json>`. */
  readonly computeChecksum?: (json: string) => string
}

/**
 * A file of JSON records, one per line. Each line starts with its newline, which also terminates a line that a crash
 * or a full disk truncated, so a corrupt line affects no other. No file descriptor stays open between calls.
 * The caller must not overlap `replace` with another write.
 */
export class AppendLog<LogRecord> {
  readonly path: string
  readonly #framing: LogFraming

  constructor(path: string, framing: LogFraming = {}) {
    this.path = path
    this.#framing = framing
  }

  /** A missing file is an empty log with `fileBytes` 0. Rejects with `'format'` if the header differs. */
  async read(): Promise<{ records: LogRecord[]; fileBytes: number; corruptLineCount: number }> {
    const content = await readFile(this.path).catch(ignoreErrorCodes('ENOENT'))
    const records: LogRecord[] = []
    let corruptLineCount = 0
    if (!content?.length) return { records, fileBytes: 0, corruptLineCount }

    const lines = splitLines(content)
    if (this.#framing.header !== undefined) this.#assertHeader(lines.next().value ?? '')
    for (const line of lines.filter(Boolean)) {
      const record = this.#decodeLine(line)
      if (record === undefined) corruptLineCount++
      else records.push(record)
    }
    return { records, fileBytes: content.length, corruptLineCount }
  }

  /** Returns the new file size. With `durable`, the log survives a power failure once this resolves. */
  async append(records: Iterable<LogRecord>, { durable = false } = {}): Promise<number> {
    const text = this.#encodeLines(records)
    await using file = await open(this.path, 'a', OWNER_ONLY_MODE)
    const { size: previousBytes } = await file.stat()
    await file.appendFile(text)
    if (durable) await file.datasync()
    if (durable && previousBytes === 0) await syncDirectory(dirname(this.path))
    return previousBytes + Buffer.byteLength(text)
  }

  /** Like `append` without `durable`: the records survive a crash of the process. */
  appendSync(records: Iterable<LogRecord>): void {
    appendFileSync(this.path, this.#encodeLines(records), { mode: OWNER_ONLY_MODE })
  }

  /** Replaces the log with `records`, atomically and durably, through `<path>.new`. Returns the new file size. */
  async replace(records: Iterable<LogRecord>): Promise<number> {
    const text = (this.#framing.header ?? '') + this.#encodeLines(records)
    const temporaryPath = `${this.path}.new`
    await writeFile(temporaryPath, text, { mode: OWNER_ONLY_MODE, flush: true })
    await rename(temporaryPath, this.path)
    await syncDirectory(dirname(this.path))
    return Buffer.byteLength(text)
  }

  #assertHeader(firstLine: string): void {
    const { header } = this.#framing
    if (firstLine === header) return
    throw new TabcastError(
      'format',
      `Unsupported format of ${this.path}: expected the header ${JSON.stringify(header)}, ` +
        `received ${JSON.stringify(firstLine.slice(0, 40))}. The file was not modified. Update Tabcast, or use another directory.`,
    )
  }

  #encodeLines(records: Iterable<LogRecord>): string {
    return Array.from(records, (record) => `\n${this.#frame(JSON.stringify(record))}`).join('')
  }

  #decodeLine(line: string): LogRecord | undefined {
    const json = this.#framing.computeChecksum ? line.slice(line.indexOf(' ') + 1) : line
    try {
      return this.#frame(json) === line ? JSON.parse(json) : undefined
    } catch {
      return undefined
    }
  }

  #frame(json: string): string {
    const { computeChecksum } = this.#framing
    return computeChecksum ? `${computeChecksum(json)} ${json}` : json
  }
}

/** Decodes line by line, because a log can exceed the maximum string length. */
function* splitLines(content: Buffer): Generator<string, undefined> {
  for (let start = 0; start < content.length;) {
    const newlineOffset = content.indexOf(NEWLINE, start)
    const end = newlineOffset < 0 ? content.length : newlineOffset
    yield content.toString('utf8', start, end)
    start = end + 1
  }
}
