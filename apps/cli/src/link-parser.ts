/** Extracts a room's key and tracker URL from text that a person pasted or saved. */
import { isIP } from 'node:net'
import { unescape as decodePercentEscapes } from 'node:querystring'
import { executorKeyOf, TabcastError } from 'tabcast/node'

/** A line break as mail programs insert it, with the next line's indentation or quote markers. */
const LINE_BREAK = String.raw`=?\s+(?:>\s*)*`
/** A key of format 1 has a fixed length, so one that was wrapped can be joined. */
const WRAPPED_KEY = new RegExp(
  String.raw`tcd1_(?:(?:${LINE_BREAK})?[\w-]){48}|tce1_(?:(?:${LINE_BREAK})?[\w-]){91}`,
  'g',
)
const WRAPPED_FRAGMENT = new RegExp(`(?:${LINE_BREAK})?#(?:${LINE_BREAK})?(?=tc[de]\\d+_)`, 'g')
const COMMENT_LINE = /^[^\w\n]*#(?![^\S\n]*$|tc[de]\d+_).*/gm
const WORD = /[^\s"'`<>()]+/g
const KEY = /tc[de]\d+_[\w-]*/i
const HOST_AND_PATH = /^(?:\/\/)?(?:\[[\da-f:]+\]|[\p{L}\d][\p{L}\d.-]*)(?::\d+)?(?:[/?].*)?$/iu

export interface ParsedLink {
  readonly key: string
  /** The URL before the `#`. */
  readonly pageUrl: string | undefined
  /** True if the text seems to contain a URL, whether or not it could be attached to the key. */
  readonly hasUrlText: boolean
}

/**
 * Ignores surrounding text such as quotes, a variable name or the output of `tabcast room`. Prefers the driver key.
 * @param source Names the origin of `text` in errors, which never quote `text` because it contains a secret.
 */
export function parseLink(text: string, source: string): ParsedLink {
  const words = joinWrappedLines(text.replace(COMMENT_LINE, '')).match(WORD) ?? []
  const links = words.flatMap((word) => parseWord(word) ?? [])
  const [firstLink] = links
  if (!firstLink) {
    throw new TabcastError(
      'bad-key',
      `${source} has no key in it: expected "#" and a key that starts with "tcd1_" or "tce1_". If the link was wrapped, shortened or rewritten, copy the original again, in quotes.`,
    )
  }
  const executorKey = executorKeyOf(firstLink.key)
  if (links.some(({ key }) => executorKeyOf(key) !== executorKey)) {
    throw new TabcastError('bad-key', `${source} contains the keys of several rooms: expected one.`)
  }
  return {
    key: links.find(({ key }) => key !== executorKey)?.key ?? executorKey,
    pageUrl: links.find(({ pageUrl }) => pageUrl)?.pageUrl,
    hasUrlText: links.some(({ hasUrlText }) => hasUrlText) || words.some((word) => word.includes('://')),
  }
}

function joinWrappedLines(text: string): string {
  return text
    .replace(WRAPPED_KEY, (key) => key.replace(/[^\w-]/g, ''))
    .replace(WRAPPED_FRAGMENT, (separator, offset: number, joined: string) => {
      const previousWord =
        joined
          .slice(Math.max(0, offset - 2048), offset)
          .split(/\s/)
          .at(-1) ?? ''
      return /\/|:\d/.test(previousWord) ? '#' : separator
    })
}

function parseWord(word: string): ParsedLink | undefined {
  const link = unwrapRedirect(word)
  const match = KEY.exec(link)
  if (!match) return undefined
  const prefix = link.slice(0, match.index)
  const address = prefix.match(/^(.*)(?:#|%(?:25)*23)$/)?.[1]
  return { key: match[0], pageUrl: address && parsePageUrl(address), hasUrlText: /[/%]|.#/.test(prefix) }
}

/** Undoes percent-encoding of the whole link, and the redirects with which mail filters replace links. */
function unwrapRedirect(word: string): string {
  const proofpointV3 = word.match(/\/v3\/__(.+)__;/)?.[1]
  if (proofpointV3) return unwrapRedirect(proofpointV3.replace(/\*(?=tc[de]\d+_)/, '#'))
  const proofpointV2 = word.match(/\/v2\/url\?u=([^&]+)/)?.[1]
  if (proofpointV2) return unwrapRedirect(proofpointV2.replaceAll('-', '%').replaceAll('_', '%2F'))
  const [, target, fragment = ''] =
    word.match(/(?:^|[?&]\w+=)(https?(?:%(?:25)*3A)[^&#]*)[^#]*(#.*)?/i) ??
    word.match(/[?&]\w+=(https?:[^&#]*)[^#]*(#.*)?/i) ??
    []
  return target ? unwrapRedirect(decodePercentEscapes(target) + fragment) : word
}

function parsePageUrl(address: string): string | undefined {
  const absoluteUrl = address.match(/https?:\/\/.+/i)?.[0]
  if (absoluteUrl) return absoluteUrl
  const hostAndPath = address.replace(/^\w+=/, '')
  const url = HOST_AND_PATH.test(hostAndPath) && URL.parse(`http://${hostAndPath.replace(/^\/\//, '')}`)
  if (!url) return undefined
  // `tabcast serve` speaks HTTP on a LAN. A public name without a port is behind TLS.
  const isLanHost = isIP(url.hostname) !== 0 || /^[^.]+$|\.(local|localhost|lan)$/.test(url.hostname)
  const hasPort = /^(\/\/)?[^/]*:\d+(\/|\?|$)/.test(hostAndPath)
  const isTls = url.port === '443' || !(isLanHost || hasPort)
  return isTls ? url.href.replace('http', 'https') : url.href
}
