/** Resolves the room's key and tracker from a link, a key file or the environment. */
import { createReadStream } from 'node:fs'
import { buffer } from 'node:stream/consumers'
import { executorKeyOf, formatBytes, TabcastError } from 'tabcast/node'
import { deriveKeyring, KiB, type RoomId } from '#protocol'
import { type ParsedLink, parseLink } from './link-parser.ts'

export const DEFAULT_TRACKER = 'http://localhost:4700'
const MAX_KEY_FILE_BYTES = 64 * KiB

export interface CredentialOptions {
  keyFile?: string
  tracker?: string
}

export interface RoomCredentials {
  readonly tracker: string
  readonly key: string
}

/** Arguments take precedence over the environment, and a link's tracker over `TABCAST_TRACKER`. */
export async function resolveCredentials(
  linkArgument: string | undefined,
  options: CredentialOptions,
): Promise<RoomCredentials> {
  const { key, pageUrl, hasUrlText } = await readLink(linkArgument, options.keyFile)
  const trackerUrl = options.tracker ?? pageUrl
  if (trackerUrl === undefined && hasUrlText && !process.env.TABCAST_TRACKER) {
    throw new TabcastError(
      'bad-argument',
      'The key is valid, but the URL before it is damaged: expected a link such as https://example.com/#tce1_... Copy the original link again, or pass --tracker.',
    )
  }
  return { key, tracker: resolveTrackerUrl(trackerUrl) }
}

export async function resolveDriverCredentials(
  linkArgument: string | undefined,
  options: CredentialOptions,
): Promise<RoomCredentials> {
  const credentials = await resolveCredentials(linkArgument, options)
  if (credentials.key !== executorKeyOf(credentials.key)) return credentials
  throw new TabcastError(
    'not-driver',
    'Expected the driver link or key (tcd1_...), received an executor key, which can only read.',
  )
}

export function hasKeySource(linkArgument: string | undefined, { keyFile }: CredentialOptions): boolean {
  return (
    (linkArgument ?? keyFile ?? (process.env.TABCAST_KEY || process.env.TABCAST_KEY_FILE || null)) !== null
  )
}

export function getRoomId({ key }: RoomCredentials): RoomId {
  return deriveKeyring(key).room
}

/** The demo is served at the tracker's URL, so the same link works in a browser and on the command line. */
export function formatLink({ tracker, key }: RoomCredentials): string {
  return `${tracker}/#${key}`
}

export function formatExecutorLink({ tracker, key }: RoomCredentials): string {
  return formatLink({ tracker, key: executorKeyOf(key) })
}

export function resolveTrackerUrl(trackerUrl: string | undefined): string {
  const text = trackerUrl ?? (process.env.TABCAST_TRACKER || DEFAULT_TRACKER)
  const url = URL.parse(text)
  if (url?.protocol !== 'http:' && url?.protocol !== 'https:') {
    const withoutKey = JSON.stringify(text.replace(/tc[de]\d+_.*/s, '...'))
    throw new TabcastError(
      'bad-argument',
      `Invalid tracker: expected an absolute URL such as ${DEFAULT_TRACKER}, received ${withoutKey}.`,
    )
  }
  return url.origin + url.pathname.replace(/\/([^/]*\.html)?$/, '')
}

async function readLink(linkArgument: string | undefined, keyFile: string | undefined): Promise<ParsedLink> {
  const { TABCAST_KEY, TABCAST_KEY_FILE } = process.env
  if (linkArgument !== undefined && keyFile !== undefined) {
    throw new TabcastError('bad-argument', 'Expected a link or --key-file, received both.')
  }
  if (linkArgument !== undefined) return parseLink(linkArgument, 'The link')
  if (keyFile !== undefined) return readKeyFile(keyFile)
  if (TABCAST_KEY) return parseLink(TABCAST_KEY, 'TABCAST_KEY')
  if (TABCAST_KEY_FILE) return readKeyFile(TABCAST_KEY_FILE)
  throw new TabcastError(
    'bad-key',
    'No room was specified: expected a link, --key-file or TABCAST_KEY. `tabcast room` creates a room.',
  )
}

async function readKeyFile(path: string): Promise<ParsedLink> {
  const source = `The key file ${JSON.stringify(path)}`
  const bytes = await buffer(createReadStream(path, { end: MAX_KEY_FILE_BYTES })).catch((cause) => {
    throw new TabcastError('bad-key', `${source} cannot be read (${cause.code}).`, { cause })
  })
  if (bytes.length > MAX_KEY_FILE_BYTES) {
    throw new TabcastError(
      'bad-key',
      `${source} is over ${formatBytes(MAX_KEY_FILE_BYTES)}: expected a text file with a link or key.`,
    )
  }
  // Links are ASCII, so removing NUL bytes also decodes the UTF-16 that PowerShell writes.
  return parseLink(bytes.toString().replaceAll('\0', ''), source)
}
