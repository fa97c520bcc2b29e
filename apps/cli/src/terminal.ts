/** All output of the commands. Results go to stdout; warnings, errors and progress bars go to stderr. */
import { formatBytes, type Progress, type Waiting } from 'tabcast/node'

const BAR_WIDTH = 20
const REDRAW_INTERVAL_MS = 100
const JSON_PROGRESS_INTERVAL_MS = 1000
/** Control characters could move the cursor or forge a line, and bidirectional controls could disguise a name. */
const UNPRINTABLE = /[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu

const WAITING_DESCRIPTIONS: Record<Waiting, string> = {
  tracker: 'the tracker',
  holders: 'a holder',
  links: 'links to open',
  pieces: 'missing pieces',
  mirror: 'the mirror',
  disk: 'the disk',
}

let isJsonOutput = false
let isBarVisible = false

export function enableJsonOutput(): void {
  isJsonOutput = true
}

/** Makes untrusted text safe to print. Inside JSON, the `\u` escapes decode to the original characters. */
export function escapeUnprintable(text: string): string {
  return text.replace(UNPRINTABLE, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`)
}

export function formatCount(count: number, singular: string, plural = `${singular}s`): string {
  return `${count} ${count === 1 ? singular : plural}`
}

/** Pads every column but the last to its widest cell. */
export function formatTable(rows: string[][]): string[] {
  const widths: number[] = []
  for (const row of rows) {
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length)
  }
  return rows.map((row) =>
    row.map((cell, column) => (column < row.length - 1 ? cell.padEnd(widths[column] ?? 0) : cell)).join('  '),
  )
}

/** Prints `fields` as one line of JSON with `--json`, and otherwise `text`, which is one line or several. */
export function printEvent(event: string, fields: object, ...text: (string | string[])[]): void {
  writeLines(process.stdout, isJsonOutput ? [JSON.stringify({ event, ...fields })] : text.flat())
}

export function printWarning(code: string, message: string): void {
  printDiagnostic('warning', code, message)
}

export function printError(code: string, message: string): void {
  printDiagnostic('error', code, message)
}

function printDiagnostic(event: string, code: string, message: string): void {
  const line = isJsonOutput ? JSON.stringify({ event, code, message }) : `${event}: ${message}`
  writeLines(process.stderr, [line])
}

function writeLines(stream: NodeJS.WriteStream, lines: string[]): void {
  clearProgressBar()
  stream.write(lines.map((line) => `${escapeUnprintable(line)}\n`).join(''))
}

/** Reports the progress of `task` as a bar on a terminal, or as one event per second with `--json`. */
export async function withProgress<Result>(
  step: 'hashing' | 'storing' | 'fetching' | 'writing',
  name: string,
  task: (onProgress: (progress: Progress) => void) => Promise<Result>,
): Promise<Result> {
  const intervalMs = isJsonOutput ? JSON_PROGRESS_INTERVAL_MS : REDRAW_INTERVAL_MS
  let lastReportMs = isJsonOutput ? performance.now() : Number.NEGATIVE_INFINITY
  try {
    return await task((progress) => {
      if (performance.now() - lastReportMs < intervalMs) return
      lastReportMs = performance.now()
      if (isJsonOutput) printEvent('progress', { step, name, ...progress })
      else drawProgressBar(`${step} ${name}`, progress)
    })
  } finally {
    clearProgressBar()
  }
}

export function drawProgressBar(label: string, { bytes, totalBytes, waiting }: Progress): void {
  const { stderr } = process
  if (isJsonOutput || !stderr.isTTY || process.env.TERM === 'dumb') return
  const fraction = totalBytes > 0 ? Math.min(bytes / totalBytes, 1) : 1
  const bar = '█'.repeat(Math.floor(fraction * BAR_WIDTH)).padEnd(BAR_WIDTH, '░')
  const status = waiting ? `, waiting for ${WAITING_DESCRIPTIONS[waiting]}` : ''
  const line = `${bar} ${formatBytes(bytes)} of ${formatBytes(totalBytes)}${status}  ${escapeUnprintable(label)}`
  // Disables line wrapping, so that the next call overwrites a line of any width.
  stderr.write(`\r\x1b[?7l${line}\x1b[K\x1b[?7h`)
  isBarVisible = true
}

function clearProgressBar(): void {
  if (isBarVisible) process.stderr.write('\r\x1b[K')
  isBarVisible = false
}
