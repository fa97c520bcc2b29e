import { type ErrorCode, TabcastError } from 'tabcast'

/** The library's messages name ids and API calls, which mean nothing to the page's users. */
const ERROR_MESSAGES: Partial<Record<ErrorCode, string>> = {
  'bad-key': 'This link is cut short or mistyped. Copy the whole of it again.',
  'bad-path': 'Two of its files have the same name, or a name is not allowed. Rename them and try again.',
  closed: 'This tab has left the room.',
  corrupt: 'It is damaged. Ask for it to be shared again.',
  destroyed: 'It has been removed from the room.',
  expired: 'A newer version has replaced it.',
  format: 'It was made by another version of Tabcast. Reload the page, or update the server.',
  limit: 'It is more than a room takes: up to 64 GiB and 100,000 files in an item, and 10,000 items.',
  mirror: 'The server that has it does not answer, and no tab has it.',
  'not-driver': 'This tab joined by an invite link, so it can receive but not share.',
  'not-found': 'It is no longer in the room.',
  quota:
    'This browser’s storage is full or unavailable. Free some disk space, or use a window that is not private.',
  refused: 'The server does not admit this tab. It may be full, or allow only certain rooms.',
  'tracker-unreachable': 'The server cannot be reached, or cannot save its records.',
  unavailable: 'The tab that shared it is not in the room. Open that tab, then try again.',
  unreadable: 'A file changed or disappeared while it was being read. Pick it again.',
}

export function describeError(error: unknown): string {
  if (error instanceof TabcastError) return ERROR_MESSAGES[error.code] ?? 'Something went wrong. Try again.'
  return error instanceof Error ? error.message : String(error)
}
