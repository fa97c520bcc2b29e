import type { RoomEvent } from 'tabcast'

export const TAB_COUNT = 200
export const PIECE_COUNT = 20_000
export const PIECES_PER_SECOND = 50
export const REPORT_INTERVAL_MS = 200

const PEER_OFFSETS = [1, 7, 31, -1, -7, -31]
const id = 'frames'

export const formatTabId = (index: number): string => `store${(index + TAB_COUNT) % TAB_COUNT}.tab`

/** Generates the telemetry of a tab that has half of the pieces and receives the rest in its own order. */
export class SyntheticTab {
  readonly #index: number
  #localPieceCount: number

  constructor(index: number) {
    this.#index = index
    this.#localPieceCount = index === 0 ? PIECE_COUNT : PIECE_COUNT / 2
  }

  createSnapshot(at: number): RoomEvent[] {
    const index = this.#index
    const header = { tab: formatTabId(index), at }
    const pieces = Array.from({ length: this.#localPieceCount }, (_, ordinal) => this.#getPieceIndex(ordinal))
    const label = `Tab ${index}`
    return [
      { ...header, type: 'tab', label, driver: index === 0, uploadBytesPerSecond: null, snapshot: true },
      { ...header, type: 'pieces', id, pieces, state: 'disk' },
      ...PEER_OFFSETS.map(
        (offset): RoomEvent => ({
          ...header,
          type: 'link',
          peer: formatTabId(index + offset),
          state: 'direct',
        }),
      ),
    ]
  }

  createReport(now: number): RoomEvent[] {
    const tab = formatTabId(this.#index)
    const count = Math.min(
      PIECE_COUNT - this.#localPieceCount,
      (PIECES_PER_SECOND * REPORT_INTERVAL_MS) / 1000,
    )
    const pieces = Array.from({ length: count }, () => this.#getPieceIndex(this.#localPieceCount++))
    const transfers = pieces.flatMap((piece, ordinal) => {
      const from = formatTabId(this.#index + (PEER_OFFSETS[piece % PEER_OFFSETS.length] ?? 1))
      const at = now - REPORT_INTERVAL_MS * (1 - ordinal / count)
      const transfer = {
        type: 'transfer',
        tab,
        at,
        id,
        piece,
        from,
        wireBytes: 65_536,
        rawBytes: 65_536,
      } as const
      return (['in-flight', 'verified'] as const).map((state) => ({ ...transfer, state }))
    })
    return [...transfers, { type: 'pieces', tab, at: now, id, pieces, state: 'disk' }]
  }

  /** A stride that is coprime with the piece count visits every piece once. */
  #getPieceIndex(ordinal: number): number {
    return (ordinal * (7_001 + 10 * this.#index) + 977 * this.#index) % PIECE_COUNT
  }
}
