import type { Plugin } from 'vite'

const PREFIX = '\0simple-peer:'

/**
 * Shims for simple-peer's dependencies, limited to what it calls when it is not used as a stream. The real packages
 * are five times the size of simple-peer, and need Node's `global` and `process`. The shims depend on its private
 * fields, so package.json pins its exact version.
 */
const SHIMS: Record<string, string> = {
  buffer: '{ Buffer: { from: (buffer) => new Uint8Array(buffer) } }',
  debug: '() => () => {}',
  'err-code': '(error) => error',
  'queue-microtask': '(task) => queueMicrotask(task)',
  // Used only for debug identifiers and the channel label.
  randombytes: "() => ({ toString: () => '' })",
  'readable-stream': `{
    Duplex: class {
      _readableState = { ended: true }
      _writableState = { finished: true }
      #listeners = {}
      on(name, listener) { this.#listeners[name] = [...(this.#listeners[name] ?? []), listener] }
      once(name, listener) {
        const once = (value) => { this.removeListener(name, once); listener(value) }
        this.on(name, once)
      }
      removeListener(name, listener) { this.#listeners[name] = this.#listeners[name]?.filter((l) => l !== listener) }
      emit(name, ...values) { for (const listener of this.#listeners[name] ?? []) listener(...values) }
      push(data) { this.emit('data', data) }
    },
  }`,
}

/** Lets simple-peer run in a page that has no polyfills. Other packages' imports are unaffected. */
export function simplePeerForBrowsers(): Plugin {
  const shims = {
    name: 'simple-peer-for-browsers',
    resolveId: (id: string, importer: string | undefined) =>
      Object.hasOwn(SHIMS, id) && /[\\/]simple-peer[\\/]index\.js/.test(importer ?? '')
        ? PREFIX + id
        : undefined,
    load: (id: string) =>
      id.startsWith(PREFIX) ? `module.exports = ${SHIMS[id.slice(PREFIX.length)]}` : undefined,
  }
  return {
    ...shims,
    enforce: 'pre',
    // The dev server pre-bundles dependencies with a separate plugin list.
    config: () => ({ optimizeDeps: { rolldownOptions: { plugins: [shims] } } }),
  }
}
