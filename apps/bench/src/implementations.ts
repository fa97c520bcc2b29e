import type { TabConfig } from './page/adapter.ts'

export interface Implementation {
  title: string
  /** Absent for rsync, which runs without a browser. */
  tabConfig?: Pick<TabConfig, 'library' | 'strategy' | 'isTuned'>
  /** Several times slower than the others, so it is not repeated. */
  runsOnce?: true
}

const DEFINITIONS = {
  tabcast: { title: 'Tabcast', tabConfig: { library: 'tabcast' } },
  other: { title: 'Tabcast, other build', tabConfig: { library: 'other-build' } },
  spark: { title: "Tabcast, 'spark'", tabConfig: { library: 'tabcast', strategy: 'spark' }, runsOnce: true },
  central: {
    title: "Tabcast, 'central'",
    tabConfig: { library: 'tabcast', strategy: 'central' },
    runsOnce: true,
  },
  tuned: { title: 'WebTorrent, tuned', tabConfig: { library: 'webtorrent', isTuned: true } },
  shipped: { title: 'WebTorrent as shipped', tabConfig: { library: 'webtorrent' }, runsOnce: true },
  channel: { title: 'Bare data channel', tabConfig: { library: 'channel' } },
  socket: { title: 'Bare socket.io broadcast', tabConfig: { library: 'socket' } },
  indexeddb: { title: 'Bare IndexedDB writes', tabConfig: { library: 'indexeddb' } },
  // Its runner uses the same page, and never calls the library.
  fetch: { title: 'Plain fetch', tabConfig: { library: 'tabcast' } },
  rsync: { title: 'rsync -z' },
} satisfies Record<string, Implementation>

export type ImplementationName = keyof typeof DEFINITIONS

export const IMPLEMENTATIONS: Record<ImplementationName, Implementation> = DEFINITIONS

export const isImplementationName = (name: string): name is ImplementationName =>
  Object.hasOwn(IMPLEMENTATIONS, name)
