const TICK_MS = 1000

/**
 * Emulates the throttling of a hidden tab, which automation disables: timers fire once per second, and animation
 * and idle callbacks never fire.
 */
export function emulateHiddenTab(): void {
  const timers = new Map<number, { dueMs: number; run: () => void; intervalMs: number | undefined }>()
  let lastId = 0

  setInterval(() => {
    for (const [id, timer] of [...timers]) {
      if (timer.dueMs > performance.now() || !timers.has(id)) continue
      if (timer.intervalMs === undefined) timers.delete(id)
      else timer.dueMs += timer.intervalMs
      queueMicrotask(timer.run)
    }
  }, TICK_MS)

  const createScheduler =
    (repeats: boolean) =>
    (callback: (...args: unknown[]) => void, delayMs = 0, ...args: unknown[]) => {
      const run = () => callback(...args)
      timers.set(++lastId, {
        dueMs: performance.now() + delayMs,
        run,
        intervalMs: repeats ? delayMs : undefined,
      })
      return lastId
    }
  const cancelTimer = (id: number) => timers.delete(id)

  Object.assign(window, {
    setTimeout: createScheduler(false),
    setInterval: createScheduler(true),
    clearTimeout: cancelTimer,
    clearInterval: cancelTimer,
    requestAnimationFrame: () => 0,
    requestIdleCallback: () => 0,
  })
  Object.defineProperties(document, { hidden: { value: true }, visibilityState: { value: 'hidden' } })
}
