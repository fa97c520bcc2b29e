import { analyse } from 'chardet'

/** The confidence that chardet gives valid UTF-8 with few multibyte characters. English prose outranks it as Latin-1. */
const VALID_UTF8_CONFIDENCE = 80

/** Decodes the start of a text file in its detected charset. Returns `undefined` for binary data. */
export function decodeText(bytes: Uint8Array): string | undefined {
  const matches = analyse(bytes)
  const match =
    matches.find(({ name, confidence }) => name === 'UTF-8' && confidence >= VALID_UTF8_CONFIDENCE) ??
    matches[0]
  try {
    // `stream` omits a character that the end of `bytes` cuts.
    const text = new TextDecoder(match?.name).decode(bytes, { stream: true })
    return text.includes('\0') ? undefined : text
  } catch {
    // Browsers do not decode every charset that chardet detects, such as UTF-32.
    return undefined
  }
}
