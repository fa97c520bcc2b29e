import type { DisplayName } from '../model/display-names.ts'
import type { TransferMetrics } from '../model/metrics.ts'
import type { PeerRow, SwarmSnapshot } from '../model/swarm-snapshot.ts'

/** Everything that is drawn, except the animated transfers. */
export interface Scene {
  readonly swarm: SwarmSnapshot
  /** The visible rows, in display order. */
  readonly rows: PeerRow[]
  /** Indexed like `swarm.rows`. */
  readonly names: DisplayName[]
  readonly metrics: TransferMetrics
  /** The index of the selected piece. */
  readonly piece: number | undefined
  readonly ownTab: string | undefined
}
