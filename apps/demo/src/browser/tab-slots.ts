/**
 * A slot is a tab's identity in its browser: a number that selects a label and, in each room, a store. Web Locks
 * are missing on plain HTTP, so a slot is claimed in IndexedDB, and a claim is valid while its tab answers pings.
 */
import { SharedValue } from './shared-value.ts'

const SESSION_SLOT_KEY = 'tabcast:seat'
const CLAIMS_KEY = 'tabcast:claims'
/** Only the claim of a tab that crashed or is frozen costs this wait, and only once. */
const PING_TIMEOUT_MS = 2000
/** For this long a released slot is left to its tab, which may have navigated away and come back. */
const RESERVATION_MS = 600_000

export type SlotClaims = Record<number, { token: string; releasedAtMs?: number }>

export interface OpenTab {
  readonly slot: number | undefined
  readonly roomId: string | undefined
}

type SlotMessage = { type: 'ping' } | ({ type: 'pong'; token: string } & OpenTab)

/** Returns `previousSlot` if it is free, otherwise the lowest slot that is neither claimed nor reserved. */
export function chooseSlot(claims: SlotClaims, previousSlot: number, nowMs: number): number {
  const isClaimed = (slot: number) => claims[slot] !== undefined && claims[slot].releasedAtMs === undefined
  if (previousSlot > 0 && !isClaimed(previousSlot)) return previousSlot
  // The first tab after a restart has no session, and must get the first slot's label and stores back.
  if (!Object.keys(claims).map(Number).some(isClaimed)) return 1
  let slot = 1
  while (isClaimed(slot) || nowMs - (claims[slot]?.releasedAtMs ?? 0) < RESERVATION_MS) slot++
  return slot
}

export class TabSlotAllocator {
  /** The room that this tab reports to the others. */
  roomId: string | undefined
  #slot: number | undefined
  readonly #token = Math.random().toString(36).slice(2)
  readonly #claims = new SharedValue<SlotClaims>(CLAIMS_KEY, {})
  readonly #channel = new BroadcastChannel(CLAIMS_KEY)

  constructor() {
    this.#channel.addEventListener('message', ({ data }: MessageEvent<SlotMessage>) => {
      if (data.type === 'ping')
        this.#post({ type: 'pong', token: this.#token, slot: this.#slot, roomId: this.roomId })
    })
  }

  async claimSlot(): Promise<number> {
    await this.findOtherTabs()
    let slot = Number(sessionStorage.getItem(SESSION_SLOT_KEY))
    await this.#claims.update((claims) => {
      slot = chooseSlot(claims, slot, Date.now())
      return { ...claims, [slot]: { token: this.#token } }
    })
    sessionStorage.setItem(SESSION_SLOT_KEY, String(slot))
    // A closing page cannot complete a transaction, so it records the release in `localStorage`.
    addEventListener('pagehide', () => localStorage.setItem(getLeaseKey(slot), `${this.#token} 0`))
    this.#slot = slot
    return slot
  }

  /** Pings the tabs that claim a slot, returns those that answer, and releases the claims of the rest. */
  async findOtherTabs(): Promise<OpenTab[]> {
    const claims = Object.entries(await this.#claims.refresh()).filter(
      ([, { token, releasedAtMs }]) => token !== this.#token && releasedAtMs === undefined,
    )
    const unreleased = claims.filter(
      ([slot, { token }]) => localStorage.getItem(getLeaseKey(slot)) !== `${token} 0`,
    )
    const tabByToken = await this.#ping(unreleased.map(([, { token }]) => token))
    const deadTokens = new Set(claims.map(([, { token }]) => token).filter((token) => !tabByToken.has(token)))
    const slot = this.#slot
    // Another tab releases this tab's claim while this one is frozen.
    const wasReleased = slot !== undefined && this.#claims.value[slot]?.releasedAtMs !== undefined
    if (deadTokens.size > 0 || wasReleased) {
      await this.#claims.update((current) => {
        for (const claim of Object.values(current)) {
          if (deadTokens.has(claim.token)) claim.releasedAtMs = Date.now()
        }
        return wasReleased ? { ...current, [slot]: { token: this.#token } } : current
      })
    }
    return [...tabByToken.values()]
  }

  async #ping(tokens: string[]): Promise<Map<string, OpenTab>> {
    const tabByToken = new Map<string, OpenTab>()
    if (tokens.length === 0) return tabByToken
    const { promise, resolve } = Promise.withResolvers<void>()
    const handleMessage = ({ data }: MessageEvent<SlotMessage>) => {
      if (data.type === 'pong') tabByToken.set(data.token, data)
      if (tokens.every((token) => tabByToken.has(token))) resolve()
    }
    this.#channel.addEventListener('message', handleMessage)
    this.#post({ type: 'ping' })
    setTimeout(resolve, PING_TIMEOUT_MS)
    await promise
    this.#channel.removeEventListener('message', handleMessage)
    return tabByToken
  }

  #post(message: SlotMessage): void {
    this.#channel.postMessage(message)
  }
}

function getLeaseKey(slot: number | string): string {
  return `tabcast:lease:${slot}`
}
