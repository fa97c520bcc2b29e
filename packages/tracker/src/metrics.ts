import { Counter, Gauge, Registry } from 'prom-client'

/** One tracker's Prometheus metrics, in a separate registry. */
export class TrackerMetrics {
  readonly registry = new Registry()
  readonly messages = this.#addCounter('messages', 'Messages received from tabs.', 'name')
  readonly rejectedMessages = this.#addCounter('refusals', 'Messages rejected, by error code.', 'code')
  readonly rejectedConnections = this.#addCounter('turned_away', 'Connections rejected or closed.', 'reason')
  readonly relayedBytes = this.#addCounter('relayed_bytes', 'Bytes relayed between tabs.')
  readonly droppedFrames = this.#addCounter('dropped_frames', 'Relay frames dropped at a full queue.')
  readonly stunRequests = this.#addCounter('stun_requests', 'UDP datagrams received, by result.', 'result')

  addGauge(name: string, help: string, getValue: () => number): void {
    new Gauge({
      name: `tabcast_${name}`,
      help,
      registers: [this.registry],
      collect() {
        this.set(getValue())
      },
    })
  }

  #addCounter(name: string, help: string, ...labelNames: string[]): Counter {
    return new Counter({ name: `tabcast_${name}_total`, help, labelNames, registers: [this.registry] })
  }
}
