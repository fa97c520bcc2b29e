import { createServer, type IncomingMessage, type Server } from 'node:http'
import type { Duplex } from 'node:stream'
import { type Socket, Server as SocketServer } from 'socket.io'
import { TRACKER_IDLE_TIMEOUT_MS } from '#protocol'
import { TrackerMetrics } from './metrics.ts'
import { parseTrackerOptions, type TrackerConfig, type TrackerOptions } from './options.ts'
import { FileRoomStorage } from './persistence/file-room-storage.ts'
import { RedisRoomStorage } from './persistence/redis-room-storage.ts'
import { NULL_ROOM_STORAGE, type RoomStorage } from './persistence/room-storage.ts'
import { MemoryBudget } from './room/memory-budget.ts'
import { RoomRegistry } from './room/room-registry.ts'
import { AdmissionController } from './server/admission-controller.ts'
import { ClientConnection, sumBufferedBytes } from './server/client-connection.ts'
import { ClientSession } from './server/client-session.ts'
import { startMaintenance } from './server/maintenance.ts'

const PING_INTERVAL_MS = 7000
/** Long, because a ping can queue behind relay frames. `TRACKER_IDLE_TIMEOUT_MS` detects dead connections. */
const PING_TIMEOUT_MS = 300_000

/** A tracker on the application's HTTP server. */
export interface AttachedTracker {
  /** Rejects, with the cause, unless records can be stored. */
  checkHealth(): Promise<void>
  /** In Prometheus's text format. */
  metrics(): Promise<string>
  /** Disconnects the tabs, which then reconnect, and flushes pending writes. The HTTP server stays open. */
  close(): Promise<void>
}

/**
 * Runs a tracker on your own HTTP or HTTPS server. It handles WebSocket upgrades at `<prefix>/tabcast/`, and
 * ignores all other requests.
 *
 * @example
 * const server = createServer(app).listen(8080)
 * const tracker = await attachTracker(server, { origins: ['https://app.example.com'] })
 */
export async function attachTracker(server: Server, options: TrackerOptions = {}): Promise<AttachedTracker> {
  const config = parseTrackerOptions(options)
  const metrics = new TrackerMetrics()
  return attachToServer(server, config, metrics, new AdmissionController(config, metrics))
}

export async function attachToServer(
  server: Server,
  config: TrackerConfig,
  metrics: TrackerMetrics,
  admission: AdmissionController,
): Promise<AttachedTracker> {
  const { limits, logger } = config
  const storage = await openRoomStorage(config)
  const processBudget = new MemoryBudget('memoryBytes', limits.memoryBytes)
  const rooms = new RoomRegistry({ limits, logger, storage, processBudget, metrics })
  const connections = new Map<Socket['conn'], ClientConnection>()
  let closePromise: Promise<void> | undefined

  // socket.io gets a dummy server, because it replaces its server's listeners and closes it in `close()`.
  const io = new SocketServer(createServer(), {
    transports: ['websocket'],
    serveClient: false,
    pingInterval: PING_INTERVAL_MS,
    pingTimeout: PING_TIMEOUT_MS,
    connectTimeout: TRACKER_IDLE_TIMEOUT_MS,
  })
  io.engine.on('connection', (engineSocket: Socket['conn']) => {
    connections.set(engineSocket, new ClientConnection(engineSocket, limits.messagesPerSecond))
    engineSocket.once('close', () => connections.delete(engineSocket))
  })
  io.on('connection', (socket) => {
    const connection = connections.get(socket.conn)
    // socket.io creates one socket for each of several CONNECT packets that arrive in the same chunk.
    if (!connection || connection.hasSession) return connection?.destroy()
    connection.hasSession = true
    new ClientSession({ socket, connection, rooms, config, metrics })
  })

  async function handleUpgrade(request: IncomingMessage, stream: Duplex, head: Buffer): Promise<void> {
    if (request.url?.split('?')[0] !== `${config.prefix}/tabcast/`) {
      if (server.listenerCount('upgrade') === 1) stream.destroy()
      return
    }
    stream.on('error', () => stream.destroy())
    if (!(await admission.admitConnection(request))) return
    if (closePromise) stream.destroy()
    else io.engine.handleUpgrade(request, stream, head)
  }
  server.on('upgrade', handleUpgrade)

  const stopMaintenance = startMaintenance(connections, rooms, config, metrics)

  metrics.addGauge('rooms', 'Rooms with at least one tab.', () => rooms.listRooms().length)
  metrics.addGauge('tabs', 'Tabs in rooms.', () =>
    rooms.listRooms().reduce((sum, { members }) => sum + members.size, 0),
  )
  metrics.addGauge('buffered_bytes', 'Bytes of buffered messages.', () =>
    sumBufferedBytes(connections.values()),
  )
  if (storage instanceof FileRoomStorage) {
    metrics.addGauge('disk_bytes', 'Disk space counted against the quota.', () => storage.usedBytes)
  }
  metrics.addGauge('state_bytes', 'Memory counted against memoryBytes.', () => processBudget.usedBytes)

  async function closeTracker(): Promise<void> {
    server.off('upgrade', handleUpgrade)
    stopMaintenance()
    await io.close()
    await rooms.waitUntilUnloaded()
    await storage.close()
  }

  return {
    async checkHealth() {
      await storage.checkHealth()
      // A full disk passes the check above, and fails only on a write.
      for (const { writeBuffer } of rooms.listRooms()) if (writeBuffer.lastError) throw writeBuffer.lastError
    },
    metrics: () => metrics.registry.metrics(),
    close() {
      closePromise ??= closeTracker()
      return closePromise
    },
  }
}

async function openRoomStorage(config: TrackerConfig): Promise<RoomStorage> {
  const { dataDirectory, redis } = config
  if (redis) return RedisRoomStorage.open(redis, config)
  return dataDirectory ? FileRoomStorage.open(dataDirectory, config) : NULL_ROOM_STORAGE
}
