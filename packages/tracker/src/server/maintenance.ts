import type { TrackerMetrics } from '../metrics.ts'
import type { TrackerConfig } from '../options.ts'
import type { RoomRegistry } from '../room/room-registry.ts'
import { type ClientConnection, sumBufferedBytes } from './client-connection.ts'
import { createIceServers, TURN_CREDENTIAL_TTL_MS } from './credentials.ts'

const BUFFER_CHECK_INTERVAL_MS = 500

/** Starts the periodic tasks that cover all connections. Returns the function that stops them. */
export function startMaintenance(
  connections: ReadonlyMap<unknown, ClientConnection>,
  rooms: RoomRegistry,
  config: TrackerConfig,
  metrics: TrackerMetrics,
): () => void {
  // Each connection's buffers are bounded, but the sum of thousands of those bounds exceeds the available memory.
  function enforceBufferLimit(): void {
    let excessBytes = sumBufferedBytes(connections.values()) - config.limits.bufferBytes
    if (excessBytes <= 0) return
    config.logger.warn(
      { excessBytes },
      'bufferBytes exceeded; closing the connections with the largest buffers',
    )
    for (const connection of [...connections.values()].sort((a, b) => b.bufferedBytes - a.bufferedBytes)) {
      if (excessBytes <= 0) break
      excessBytes -= connection.bufferedBytes
      metrics.rejectedConnections.inc({ reason: 'buffers' })
      connection.destroy()
    }
  }

  function renewTurnCredentials(): void {
    for (const { members } of rooms.listRooms()) {
      for (const member of members.values()) member.send('iceServers', createIceServers(member.id, config))
    }
  }

  const timers = [setInterval(enforceBufferLimit, BUFFER_CHECK_INTERVAL_MS).unref()]
  if (config.turn) timers.push(setInterval(renewTurnCredentials, TURN_CREDENTIAL_TTL_MS / 3).unref())
  return () => timers.forEach(clearInterval)
}
