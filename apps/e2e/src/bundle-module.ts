import { fileURLToPath } from 'node:url'
import { build, type Rolldown } from 'vite'

/** Returns a script that sets the global `name` to the exports of the module at `path`, relative to `packages/`. */
export async function bundleModule(name: string, path: string): Promise<string> {
  const entry = fileURLToPath(new URL(`../../../packages/${path}`, import.meta.url))
  const lib = { entry, name, formats: ['iife' as const] }
  const [{ output }] = (await build({
    configFile: false,
    logLevel: 'silent',
    build: { write: false, lib },
  })) as [Rolldown.RolldownOutput]
  return output[0].code
}
