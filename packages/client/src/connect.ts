/** The composition root: constructs a tab's objects and passes each its dependencies, as Spark's `SparkEnv.create` does. */
import { createNanoEvents } from 'nanoevents'
import {
  computeStoreId,
  createTabId,
  createWebCryptoSigner,
  type Keyring,
  loadKeyring,
  TabcastError,
} from '#protocol'
import { BlockManager } from '#storage'
import type { ConnectOptions, MeshEvents } from './api.ts'
import { Broadcast } from './broadcast.ts'
import { createTransferCounters } from './counters.ts'
import { DeliveryObserver } from './delivery.ts'
import { DeltaCache } from './delta/delta-cache.ts'
import type { RequireDriver } from './driver.ts'
import { createNotDriverError } from './errors.ts'
import { startFreezeGuard } from './freeze-guard.ts'
import { Mesh } from './mesh.ts'
import { MessageReceiver } from './messaging/message-receiver.ts'
import { MessageSender } from './messaging/message-sender.ts'
import { MessageSocket } from './messaging/message-socket.ts'
import { OperationScope } from './operation.ts'
import { type ClientConfig, parseOptions } from './options.ts'
import type { Platform } from './platform.ts'
import { ReadSession, type StartRead } from './read.ts'
import { createReplica } from './replica/create-replica.ts'
import { PeerMultiplexer } from './replica/peer-multiplexer.ts'
import { ReplicaRegistry } from './replica/replica-registry.ts'
import { SchedulerRunner } from './replica/scheduler-runner.ts'
import { TrackerManifestStore } from './replica/tracker-manifest-store.ts'
import { StallDetector } from './stall-detector.ts'
import { SyncBarrier } from './sync-barrier.ts'
import { inflateStoredPiece } from './time-slicing.ts'
import { ReplicationMonitor } from './tracker/replication-monitor.ts'
import { StatementSync } from './tracker/statement-sync.ts'
import { TelemetryClient } from './tracker/telemetry-client.ts'
import { TrackerClient } from './tracker/tracker-client.ts'
import { VersionWatcher } from './watch.ts'

/** Opens the store and connects to the tracker concurrently, and resolves once the store is open. */
export async function connectWithPlatform(platform: Platform, options: ConnectOptions): Promise<Mesh> {
  const config = parseOptions('connect', options)
  const keyring = await loadKeyring(options.key)
  const tracker = new TrackerClient(config, keyring, platform.network)
  try {
    return await createMesh(platform, config, keyring, tracker)
  } catch (error) {
    tracker.close()
    throw error
  }
}

async function createMesh(
  platform: Platform,
  config: ClientConfig,
  keyring: Keyring,
  tracker: TrackerClient,
): Promise<Mesh> {
  const { store: storeName, memoryBytes, diskBytes, stallTimeoutMs, logger } = config
  const { fetch } = platform.network
  const operations = new OperationScope()
  const warnings = createNanoEvents<Pick<MeshEvents, 'warning'>>()
  /** Reports a failure that no operation is waiting on. */
  const warn = (cause: unknown) => {
    if (operations.isClosed) return
    const warning = TabcastError.from(cause)
    logger.warn({ code: warning.code, reason: warning.message }, 'warning')
    warnings.emit('warning', warning)
  }
  const onDiskError = (message: string) => warn(new TabcastError('quota', message))
  tracker.events.on('refused', warn)

  // Loaded now, since `broadcast()` takes its snapshot synchronously, and must also work after the network has failed.
  const driverModule = keyring.driver && (await import('./driver.ts'))
  const store = await BlockManager.open(
    storeName === false ? undefined : () => platform.openStorageBackend(storeName, keyring.room),
    { memoryBytes, diskBytes, verifyPiece: inflateStoredPiece, onDiskError },
  )
  const signer = await createWebCryptoSigner(store.seed)
  const storeId = await computeStoreId(signer.publicKey)
  const tabId = createTabId(storeId)
  const codec = platform.createCodec()
  const counters = createTransferCounters()

  const statements = new StatementSync(keyring, store, tracker, warn)
  statements.events.on('added', ({ type, id, version }) =>
    logger.debug({ type, id, version }, 'statement added'),
  )
  const syncBarrier = new SyncBarrier(statements, tracker, stallTimeoutMs)
  const replication = new ReplicationMonitor(tracker, statements)
  const telemetry = new TelemetryClient(tabId, keyring, tracker, logger)
  const manifests = new TrackerManifestStore(tracker, keyring)

  const iceServers = () => config.iceServers ?? tracker.iceServers
  const multiplexer = new PeerMultiplexer(
    (handlers) =>
      platform.createTransport({
        self: tabId,
        signer,
        keyring,
        signaling: tracker,
        iceServers,
        logger: config.logger,
        handlers,
      }),
    telemetry,
    config.wrapLink,
  )
  multiplexer.links.uploadBytesPerSecond = config.uploadBytesPerSecond

  const scheduler = new SchedulerRunner(tabId)
  const replicaDependencies = {
    deltaCache: new DeltaCache(),
    listByName: (name: string) => replicas.listByName(name),
    scheduler,
    fetch,
    tabId,
    config,
    codec,
    tracker,
    statements,
    manifests,
    multiplexer,
    telemetry,
    counters,
    warn,
  }
  const replicas: ReplicaRegistry = new ReplicaRegistry({
    keyring,
    storeId,
    store,
    isMemoryOnly: storeName === false,
    statements,
    manifests,
    warn,
    createReplica: (record, body, stored) => createReplica(replicaDependencies, record, body, stored),
  })

  const stallDetector = new StallDetector(statements.index, tracker, stallTimeoutMs)
  const startRead: StartRead = (replica, operation, onProgress) =>
    new ReadSession({ store, stallDetector, memoryBytes }, replica, operation, onProgress)
  const defaultStorageLevel = storeName === false ? 'memory-only' : 'memory-and-disk'
  const mirrorContext = { tracker, syncBarrier, manifests, fetch, stallTimeoutMs }
  let mirrorVerifier = driverModule && new driverModule.MirrorVerifier(mirrorContext)
  const loadMirrorVerifier = async () =>
    (mirrorVerifier ??= new (await import('./mirror/mirror-verifier.ts')).MirrorVerifier(mirrorContext))
  const delivery = new DeliveryObserver({ tracker, syncBarrier, replication, replicas })
  const driver = driverModule?.createDriver({
    tabId,
    tracker,
    stallTimeoutMs,
    replication,
    delivery,
    operations,
    mirrors: await loadMirrorVerifier(),
    startRead,
    keyring,
    storeId,
    defaultStorageLevel,
    store,
    codec,
    statements,
    syncBarrier,
    replicas,
    manifests,
    warn,
  })
  const requireDriver: RequireDriver = (methodName) => {
    if (!driver) throw createNotDriverError(methodName)
    return driver
  }

  const socket = new MessageSocket({ self: tabId, signer, keyring, tracker })
  const self = { id: tabId, label: config.label, isDriver: keyring.driver !== undefined }
  const messageReceiver = new MessageReceiver(socket, keyring)
  const stopFreezeGuard = startFreezeGuard({ tracker, replicas, iceServers })

  const mesh = new Mesh({
    messageSender: new MessageSender({ self, socket, keyring, tracker, operations, stallTimeoutMs }),
    messageReceiver,
    tabId,
    config,
    keyring,
    operations,
    warnings,
    tracker,
    statements,
    syncBarrier,
    telemetry,
    multiplexer,
    replicas,
    requireDriver,
    createBroadcast: (record) =>
      new Broadcast({ operations, replicas, startRead, requireDriver, delivery, loadMirrorVerifier }, record),
    createWatcher: (name, operation) =>
      new VersionWatcher(
        { operations, keyring, statements, syncBarrier, replicas, startRead },
        name,
        operation,
      ),
    getStats() {
      const { memoryBytes, diskBytes } = store.getUsage()
      const links = { direct: 0, relayed: 0 }
      for (const [, route] of multiplexer.listRoutes()) links[route]++
      return { ...structuredClone(counters), links, memoryBytes, diskBytes }
    },
    async shutDown() {
      const operationsClosed = operations.close()
      const acksFlushed = messageReceiver.close()
      if (acksFlushed) await acksFlushed
      telemetry.flush()
      tracker.close()
      stopFreezeGuard()
      // Operations clean up, and replicas notify their peers, while the links and the store still work.
      await operationsClosed
      replicas.close()
      scheduler.close()
      multiplexer.links.close()
      codec.close()
      await store.close()
    },
  })

  const { diskErrorMessage } = store.getUsage()
  if (diskErrorMessage) onDiskError(diskErrorMessage)
  await replicas.load().catch(async (error) => {
    await mesh.close()
    throw error
  })
  tracker.join({ tab: tabId, signer })
  return mesh
}
