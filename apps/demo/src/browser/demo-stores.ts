import { listStores } from 'tabcast'

export interface DemoStore {
  readonly name: string
  readonly room: string
  readonly bytes: number
  readonly slot: number
  /** Whether it belongs to an executor inside the slot's page. */
  readonly isExecutor: boolean
}

export function formatStoreName(slot: number, executorNumber?: number): string {
  return executorNumber === undefined ? `demo-${slot}` : `demo-${slot}-executor-${executorNumber}`
}

/** Returns `undefined` for a store that another app on this origin created. */
export function parseStoreName(name: string): Pick<DemoStore, 'slot' | 'isExecutor'> | undefined {
  const match = /^demo-(\d+)(-executor-\d+)?$/.exec(name)
  return match ? { slot: Number(match[1]), isExecutor: match[2] !== undefined } : undefined
}

export async function listDemoStores(): Promise<DemoStore[]> {
  return (await listStores()).flatMap((store) => {
    const owner = parseStoreName(store.name)
    return owner ? [{ ...store, ...owner }] : []
  })
}
