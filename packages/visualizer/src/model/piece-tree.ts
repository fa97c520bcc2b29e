import { isStored, MIRROR_SOURCE, type PeerRow, type SwarmSnapshot } from './swarm-snapshot.ts'

export interface PieceTreeNode {
  readonly holder: PeerRow | 'mirror'
  readonly children: PieceTreeNode[]
}

/** Returns who sent `piece` to whom. The roots are the publisher, the mirror, and tabs with no recorded source. */
export function buildPieceTree(swarm: SwarmSnapshot, piece: number): PieceTreeNode[] {
  const listRecipients = (source: number) => swarm.rows.filter((row) => row.sources[piece] === source)
  const visitedRows = new Set<PeerRow>()
  const buildNodes = (rows: PeerRow[]): PieceTreeNode[] =>
    rows.flatMap((row) => {
      // A piece that was evicted and fetched again can form a cycle.
      if (visitedRows.has(row)) return []
      visitedRows.add(row)
      return [{ holder: row, children: buildNodes(listRecipients(row.index)) }]
    })

  const roots = buildNodes(swarm.rows.filter((row) => row.isPublisher))
  const mirrorNodes = buildNodes(listRecipients(MIRROR_SOURCE))
  if (mirrorNodes.length > 0) roots.push({ holder: 'mirror', children: mirrorNodes })
  const holders = swarm.rows.filter((row) => isStored(row.cells[piece]))
  const holdersWithoutSource = holders.filter((row) => !swarm.rows[row.sources[piece] ?? -1])
  return [...roots, ...buildNodes(holdersWithoutSource), ...buildNodes(holders)]
}
