/** Options that several commands share, and the parsers of their values. */
import { type Command, InvalidArgumentError, Option } from 'commander'
import { type Milliseconds, parseBytes } from '#protocol'
import { type CredentialOptions, DEFAULT_TRACKER } from './credentials.ts'
import { enableJsonOutput } from './terminal.ts'

/** `setTimeout` fires immediately for a longer delay. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1

export interface RoomOptions extends CredentialOptions {
  token?: string
  label?: string
  uploadLimit?: number
  diskLimit?: number
  timeout?: Milliseconds
}

/** Adds the options that select a room. Call it after `argument()`, because the optional link must come last. */
export function addCredentialOptions(
  command: Command,
  linkDescription = "the room's link or key (default: TABCAST_KEY)",
): Command {
  return command
    .argument('[link]', linkDescription)
    .optionsGroup('Room:')
    .option('-k, --key-file <file>', 'read the link or key from a file (default: TABCAST_KEY_FILE)')
    .option('--tracker <url>', `the tracker (default: the link's, TABCAST_TRACKER, or ${DEFAULT_TRACKER})`)
    .optionsGroup('Options:')
    .option('--json', 'print one line of JSON for each event')
    .on('option:json', enableJsonOutput)
}

/** Adds the options of a command that connects to the room. */
export function addRoomOptions(command: Command): Command {
  return addCredentialOptions(command)
    .optionsGroup('Room:')
    .addOption(new Option('--token <token>', 'for a tracker that requires one').env('TABCAST_TOKEN'))
    .option('--label <text>', 'the name that peers see for this machine (default: its host name)')
}

export function createUploadLimitOption(): Option {
  return new Option('--upload-limit <size>', 'maximum upload per second, such as 2MiB').argParser(parseSize)
}

export function createTimeoutOption(description: string): Option {
  return new Option('--timeout <time>', description).argParser(parseDuration)
}

export function createKeepVersionsOption(): Option {
  const description = 'how many versions stay readable (default: 8)'
  return new Option('--keep-versions <count>', description).argParser(parseCount)
}

export function parseCount(text: string): number {
  if (/^[1-9]\d{0,8}$/.test(text)) return Number(text)
  throw new InvalidArgumentError('Expected a positive integer.')
}

export function parseSize(text: string): number {
  const bytes = parseBytes(text)
  if (bytes) return bytes
  throw new InvalidArgumentError('Expected a size such as 500KiB or 2MiB.')
}

function parseDuration(text: string): Milliseconds {
  const [, amount, unit] = text.match(/^(\d+(?:\.\d+)?) ?([smh]?)$/) ?? []
  const durationMs = Math.ceil(Number(amount) * (unit === 'h' ? 3600 : unit === 'm' ? 60 : 1) * 1000)
  if (durationMs > 0 && durationMs <= MAX_TIMEOUT_MS) return durationMs
  throw new InvalidArgumentError('Expected a duration of up to 24 days, such as 30s, 5m or 2h.')
}
