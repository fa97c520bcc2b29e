import { CentralFetcher } from './central-fetcher.ts'
import { MirrorPacer } from './download/mirror-pacer.ts'
import { MirrorScheduler } from './download/mirror-scheduler.ts'
import { RequestTracker } from './download/request-tracker.ts'
import { HaveBatcher } from './mesh/have-batcher.ts'
import { PeerDiscovery } from './mesh/peer-discovery.ts'
import { PiecePicker } from './mesh/piece-picker.ts'
import { SuperSeedSubscription } from './mesh/super-seed-subscription.ts'
import { SuperSeeder } from './mesh/super-seeder.ts'
import { PeerManager } from './peer-manager.ts'
import { SparkFetcher } from './spark-fetcher.ts'
import type { SchedulerComponent, SwarmState } from './state/swarm-state.ts'
import { RequestServer } from './upload/request-server.ts'

const MAX_PEERS = { mesh: 10, spark: 24, central: 24 }

/** The components that schedule one broadcast. */
export interface Strategy {
  readonly swarm: SwarmState
  readonly peerManager: PeerManager
  readonly requestServer: RequestServer
  /** In the order in which they run. */
  readonly components: readonly SchedulerComponent[]
}

export function createStrategy(swarm: SwarmState): Strategy {
  const { strategy } = swarm.options
  const peerManager = new PeerManager(swarm, MAX_PEERS[strategy])
  const requests = new RequestTracker(swarm)
  const mirror = new MirrorScheduler(swarm)
  const superSeeder = strategy === 'mesh' ? new SuperSeeder(swarm) : undefined
  const requestServer = new RequestServer(swarm, superSeeder)
  const components: SchedulerComponent[] = [
    peerManager,
    requests,
    mirror,
    new MirrorPacer(swarm, mirror),
    requestServer,
  ]
  if (superSeeder) {
    const subscription = new SuperSeedSubscription(swarm, peerManager, mirror)
    components.push(
      superSeeder,
      subscription,
      new PiecePicker(swarm, requests, subscription, mirror),
      new PeerDiscovery(swarm, peerManager, mirror),
      new HaveBatcher(swarm),
    )
  } else {
    const Fetcher = strategy === 'spark' ? SparkFetcher : CentralFetcher
    components.push(new Fetcher(swarm, peerManager, requests, mirror))
  }
  return { swarm, peerManager, requestServer, components }
}
