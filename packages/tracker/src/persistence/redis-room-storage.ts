import { randomUUID } from 'node:crypto'
import { EventEmitter } from 'node:events'
import { Redis } from 'ioredis'
import { type RoomId, TabcastError } from '#protocol'
import type { TrackerLogger } from '../logger.ts'
import type { TrackerConfig } from '../options.ts'
import { DAY_MS, type RoomMutations, type RoomStorage, type RoomStorageEvents } from './room-storage.ts'

const FORMAT = '1'
const FORMAT_KEY = 'tabcast:format'
const COMMAND_TIMEOUT_MS = 5000
const RECONNECT_DELAY_MS = 500
const TTL_RENEWAL_INTERVAL_MS = DAY_MS / 24

const formatRoomKey = (room: RoomId) => `tabcast:room:${room}`

/**
 * Stores each room as a Redis hash with a time to live. A room must be open in one process at a time, so each
 * process publishes the rooms that it opens. When the load balancer moves a room, the previous process receives
 * that message and disconnects the room's tabs.
 */
export class RedisRoomStorage implements RoomStorage {
  readonly events = new EventEmitter<RoomStorageEvents>()
  readonly #processId = randomUUID()
  readonly #openRooms = new Set<RoomId>()
  readonly #renewalTimer = setInterval(() => this.#renewOpenRooms(), TTL_RENEWAL_INTERVAL_MS).unref()
  readonly #logger: TrackerLogger
  readonly #redis: Redis
  readonly #subscriber: Redis
  readonly #channel: string
  readonly #ttlMs: number
  #connectionError: Error | undefined

  private constructor(url: string, { limits, logger }: TrackerConfig) {
    this.#logger = logger
    this.#redis = new Redis(url, {
      lazyConnect: true,
      // `RoomWriteBuffer` retries writes. A queue here would delay joins and replay stale mutations.
      enableOfflineQueue: false,
      autoResendUnfulfilledCommands: false,
      commandTimeout: COMMAND_TIMEOUT_MS,
      retryStrategy: () => RECONNECT_DELAY_MS,
      // After a failover the connection stays on the demoted node, while the address leads to the new primary.
      reconnectOnError: ({ message }) => message.startsWith('READONLY'),
    })
    this.#subscriber = this.#redis.duplicate()
    // Channels, unlike keys, are shared by all databases of a server.
    this.#channel = `tabcast:opened:${this.#redis.options.db}`
    this.#ttlMs = Math.min(Math.ceil(limits.abandonedRoomDays * DAY_MS), Number.MAX_SAFE_INTEGER)
    for (const connection of [this.#redis, this.#subscriber]) {
      connection.on('error', (error: Error) => {
        if (!this.#connectionError) logger.error({ reason: error.message }, 'cannot reach Redis')
        this.#connectionError ??= error
      })
    }
  }

  static async open(url: string, config: TrackerConfig): Promise<RedisRoomStorage> {
    const storage = new RedisRoomStorage(url, config)
    try {
      await storage.#connect()
      return storage
    } catch (cause) {
      await storage.close()
      if (cause instanceof TabcastError) throw cause
      // The message omits `url`, which may contain a password.
      const { host, port } = storage.#redis.options
      throw new TabcastError(
        'bad-argument',
        `The tracker cannot use Redis at ${host}:${port}: ${storage.#connectionError ?? cause}`,
      )
    }
  }

  async openRoom(room: RoomId): Promise<Map<string, string>> {
    const [entries] = await Promise.all([
      this.#redis.hgetall(formatRoomKey(room)),
      this.#renewTtl(room),
      this.#redis.publish(this.#channel, `${this.#processId} ${room}`),
    ])
    this.#openRooms.add(room)
    return new Map(Object.entries(entries))
  }

  async writeEntries(room: RoomId, mutations: RoomMutations): Promise<void> {
    const roomKey = formatRoomKey(room)
    const transaction = this.#redis.multi()
    for (const [key, value] of mutations) {
      if (value === null) transaction.hdel(roomKey, key)
      else transaction.hset(roomKey, key, value)
    }
    const results = await transaction.pexpire(roomKey, this.#ttlMs).setnx(FORMAT_KEY, FORMAT).exec()
    for (const [error] of results ?? []) if (error) throw error
  }

  async closeRoom(room: RoomId): Promise<void> {
    this.#openRooms.delete(room)
    await this.#renewTtl(room)
  }

  /** Redis enforces its own quota, `maxmemory`, by failing writes. */
  assertQuota(): void {}

  /** Writes, because PING also succeeds on a read-only replica and at `maxmemory`. */
  async checkHealth(): Promise<void> {
    await this.#redis.setnx(FORMAT_KEY, FORMAT)
  }

  async close(): Promise<void> {
    clearInterval(this.#renewalTimer)
    this.#redis.disconnect()
    this.#subscriber.disconnect()
  }

  async #connect(): Promise<void> {
    await Promise.all([this.#redis.connect(), this.#subscriber.connect()])
    const format = (await this.#redis.get(FORMAT_KEY)) ?? FORMAT
    if (format !== FORMAT) {
      throw new TabcastError(
        'format',
        `The Redis database has records in format ${format}; this tracker expects format ${FORMAT}. Upgrade the tracker, or use another database.`,
      )
    }
    this.#subscriber.on('message', (_channel, message) => {
      const [processId, room = ''] = message.split(' ')
      if (processId !== this.#processId) this.events.emit('openedElsewhere', room)
    })
    await this.#subscriber.subscribe(this.#channel)
    this.#redis.on('ready', () => {
      this.#connectionError = undefined
      this.#logger.info({}, 'reconnected to Redis')
      // The subscriber never writes, so it cannot detect a failover by itself.
      if (this.#subscriber.status === 'ready') this.#subscriber.disconnect(true)
      this.events.emit('reconnected')
    })
  }

  #renewTtl(room: RoomId): Promise<number> {
    return this.#redis.pexpire(formatRoomKey(room), this.#ttlMs)
  }

  #renewOpenRooms(): void {
    Promise.all(Array.from(this.#openRooms, (room) => this.#renewTtl(room))).catch((err) =>
      this.#logger.error({ err }, 'could not renew the time to live of open rooms'),
    )
  }
}
