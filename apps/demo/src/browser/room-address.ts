/** Keeps the address bar and the tab's session in step with the current room. */
import { executorKeyOf } from 'tabcast'
import { DRIVER_KEY_ITEM, type SavedRoom } from './room-list.ts'

/** Returns the key in a link, or `text` itself if it is a key. Throws `'bad-key'` otherwise. */
export function parseRoomKey(text: string): string {
  const key = text.slice(text.lastIndexOf('#') + 1).trim()
  executorKeyOf(key)
  return key
}

/**
 * Returns the key in the address, or else in the session. The address is cleared before the key is validated, since
 * a driver key, even a mistyped one, must not stay on a projector.
 */
export function consumeAddressKey(): string | undefined {
  const { hash } = location
  if (!hash) return sessionStorage.getItem(DRIVER_KEY_ITEM) ?? undefined
  replaceHash('')
  return parseRoomKey(hash)
}

/** An invited tab's address is the invite link, so that it can be bookmarked. A driver's has no key. */
export function setAddress({ driverKey, executorKey }: SavedRoom): void {
  sessionStorage.setItem(DRIVER_KEY_ITEM, driverKey ?? executorKey)
  replaceHash(driverKey ? '' : `#${executorKey}`)
}

/** The tracker serves the page, under any path prefix. */
export function getTrackerUrl(): string {
  return new URL('.', location.href).href
}

function replaceHash(hash: string): void {
  history.replaceState(null, '', location.pathname + location.search + hash)
}
