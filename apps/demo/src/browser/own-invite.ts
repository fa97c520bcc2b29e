/**
 * A teacher's page is on loopback and its invite link on a network address, and a browser keeps the storage of the
 * two apart. So on the server's own machine, a new invite first visits the loopback page, which may have the driver
 * key, and returns if it does not.
 */
import { executorKeyOf } from 'tabcast'
import { fetchLoopbackUrl, type ServerAddresses } from '../room/invite.ts'
import type { RoomList } from './room-list.ts'

/** On the loopback page, the host to return to. Empty after the return. */
const RETURN_HOST_PARAMETER = 'via'

/** Returns the URL that the tab must go to before it joins with `key`, if any. */
export async function findInviteRedirect(
  key: string,
  { rooms }: RoomList,
  addresses: ServerAddresses | undefined,
): Promise<string | undefined> {
  const url = new URL(location.href)
  const returnHost = url.searchParams.get(RETURN_HOST_PARAMETER)
  const room = rooms.find(({ executorKey }) => executorKey === key)
  url.searchParams.delete(RETURN_HOST_PARAMETER)
  history.replaceState(null, '', url)

  if (executorKeyOf(key) !== key) return undefined
  const parts = { hash: key, search: `${RETURN_HOST_PARAMETER}=` }
  if (returnHost && addresses?.hosts.includes(returnHost) && !room?.driverKey) {
    return Object.assign(url, { ...parts, hostname: returnHost }).href
  }
  if (returnHost !== null || room) return undefined
  const loopbackUrl = await fetchLoopbackUrl()
  return (
    loopbackUrl && Object.assign(new URL(loopbackUrl), { ...parts, search: parts.search + url.hostname }).href
  )
}
