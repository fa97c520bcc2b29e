import type { Milliseconds } from '#protocol'

interface ScheduledTask {
  readonly atMs: Milliseconds
  readonly sequenceNumber: number
  readonly run: () => void
}

const isEarlier = (a: ScheduledTask, b: ScheduledTask) =>
  (a.atMs - b.atMs || a.sequenceNumber - b.sequenceNumber) < 0

/** Virtual time: a binary heap of tasks. Tasks with equal times run in the order in which they were scheduled. */
export class VirtualClock {
  nowMs: Milliseconds = 0
  readonly #heap: ScheduledTask[] = []
  #nextSequenceNumber = 0

  scheduleAt(timeMs: Milliseconds, run: () => void): void {
    const heap = this.#heap
    const task = { atMs: Math.max(timeMs, this.nowMs), sequenceNumber: this.#nextSequenceNumber++, run }
    let index = heap.length
    while (index > 0) {
      const parent = heap[(index - 1) >> 1]
      if (!parent || isEarlier(parent, task)) break
      heap[index] = parent
      index = (index - 1) >> 1
    }
    heap[index] = task
  }

  scheduleAfter(delayMs: Milliseconds, run: () => void): void {
    this.scheduleAt(this.nowMs + delayMs, run)
  }

  /** Returns `false` if no task is scheduled. */
  runNextTask(): boolean {
    const next = this.#heap[0]
    const last = this.#heap.pop()
    if (!next || !last) return false
    if (last !== next) this.#siftDown(last)
    this.nowMs = next.atMs
    next.run()
    return true
  }

  #siftDown(task: ScheduledTask): void {
    const heap = this.#heap
    let index = 0
    for (let childIndex = 1; childIndex < heap.length; childIndex = 2 * index + 1) {
      let child = heap[childIndex]
      const sibling = heap[childIndex + 1]
      if (child && sibling && isEarlier(sibling, child)) {
        child = sibling
        childIndex++
      }
      if (!child || isEarlier(task, child)) break
      heap[index] = child
      index = childIndex
    }
    heap[index] = task
  }
}
