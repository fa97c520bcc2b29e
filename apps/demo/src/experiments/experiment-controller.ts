import type { Broadcast, Mesh, StrategyName } from 'tabcast'
import { getSampleMeta, KEEP_VERSIONS, type SampleMeta } from '../room/broadcast-meta.ts'
import type { RoomPeers } from '../room/room-peers.ts'
import { listOpenTabs } from '../room/status-poller.ts'
import type { TaskOptions } from '../tasks/task.ts'
import { type CityTable, loadCities, moveCity } from './cities.ts'
import { StrategyRace } from './strategy-race.ts'

const KiB = 1024
export const EXECUTOR_BATCH_SIZE = 6
/** Each executor costs the page several peer connections, of which a browser allows a few hundred. */
const MAX_EXECUTORS = 18
const RANDOM_SAMPLE_BYTES = 1024 * KiB
const RACE_BYTES = 384 * KiB

const SAMPLE_NAMES: Record<SampleMeta['sample'], string> = {
  cities: 'Cities of the world',
  noise: 'Random bytes',
  race: 'Race',
}

export interface SampleSettings {
  readonly strategy: StrategyName
  readonly pieceSize: number
  readonly compress: boolean
  readonly uploadBytesPerSecond: number
}

/** Adds executors inside the page, publishes samples to them, and starts races. */
export class ExperimentController {
  settings: SampleSettings = {
    strategy: 'mesh',
    pieceSize: 16 * KiB,
    compress: true,
    uploadBytesPerSecond: 128 * KiB,
  }
  race: StrategyRace | undefined
  readonly #peers: RoomPeers
  readonly #publish: Mesh['broadcast']
  #lastExecutorNumber = 0
  #pendingExecutors: Promise<void> | undefined

  constructor(peers: RoomPeers, publish: Mesh['broadcast']) {
    this.#peers = peers
    this.#publish = publish
  }

  get canAddExecutors(): boolean {
    return !this.#pendingExecutors && this.#peers.executors.length < MAX_EXECUTORS
  }

  updateSettings(changes: Partial<SampleSettings>): void {
    this.settings = { ...this.settings, ...changes }
    if (!('strategy' in changes)) void this.race?.stop('The settings changed.')
  }

  addExecutors(): Promise<void> {
    if (this.#pendingExecutors) return this.#pendingExecutors
    const length = Math.min(EXECUTOR_BATCH_SIZE, MAX_EXECUTORS - this.#peers.executors.length)
    const numbers = Array.from({ length }, () => ++this.#lastExecutorNumber)
    this.#pendingExecutors = this.#peers.addExecutors(numbers).finally(() => {
      this.#pendingExecutors = undefined
    })
    return this.#pendingExecutors
  }

  async publishCities(options: TaskOptions): Promise<void> {
    const [table] = await Promise.all([loadCities(options.signal), this.#ensureReaders(options.signal)])
    await this.#destroySamples()
    await this.#publishSample({ sample: 'cities' }, table, options)
  }

  /** Publishes a version of the cities in which one random row differs from `previous`. */
  async updateCities(previous: Broadcast, options: TaskOptions): Promise<void> {
    const table = (await previous.value(options)) as CityTable
    const rowIndex = Math.floor(Math.random() * table.size)
    const change = { rowIndex, previousId: previous.id }
    await this.#publishSample({ sample: 'cities', change }, moveCity(table, rowIndex), options)
  }

  async publishRandomBytes(options: TaskOptions): Promise<void> {
    await Promise.all([this.#destroySamples(), this.#ensureReaders(options.signal)])
    await this.#publishSample({ sample: 'noise' }, createRandomBytes(RANDOM_SAMPLE_BYTES), options)
  }

  async runRace(): Promise<void> {
    if (this.race?.isRunning) return
    const { settings } = this
    this.race = new StrategyRace({
      mesh: this.#peers.self.mesh,
      settings,
      ensureReaders: (signal) => this.#ensureReaders(signal),
      publish: async (bytes, strategy) => {
        await this.#destroySamples()
        return this.#publishSample({ sample: 'race' }, bytes, { ...settings, strategy })
      },
    })
    await this.race.run(createRandomBytes(RACE_BYTES))
  }

  /** Adds executors if the room has no other tab. */
  async #ensureReaders(signal: AbortSignal): Promise<void> {
    await this.#pendingExecutors
    if ((await listOpenTabs(this.#peers.self.mesh, signal)).length < 2) await this.addExecutors()
  }

  /** Without this, tabs would reuse the pieces of an earlier sample and transfer nothing. */
  async #destroySamples(): Promise<void> {
    const samples = (await this.#peers.self.mesh.list()).filter(getSampleMeta)
    await Promise.all(samples.map((sample) => sample.destroy({ blocking: true })))
  }

  #publishSample(
    meta: Omit<SampleMeta, 'uploadBytesPerSecond'>,
    value: unknown,
    overrides: TaskOptions | SampleSettings,
  ): Promise<Broadcast> {
    const { uploadBytesPerSecond, ...options } = { ...this.settings, ...overrides }
    return this.#publish(value, {
      ...options,
      name: SAMPLE_NAMES[meta.sample],
      meta: { ...meta, uploadBytesPerSecond },
      keepVersions: KEEP_VERSIONS,
    })
  }
}

function createRandomBytes(length: number): Uint8Array {
  return Uint8Array.from({ length }, () => Math.random() * 256)
}
