import { resolve } from 'node:path'
import { gzipSync } from 'node:zlib'
import { build, type Plugin, type Rolldown } from 'vite'

const APP_ENTRY = '\0executor-app'

/**
 * Builds an app that only calls `connect` from the library at `libraryPath`. With an executor key on HTTPS, it
 * loads the `initial` chunks: the entry and its static imports.
 */
export async function buildExecutorApp(
  libraryPath: string,
): Promise<Record<'initial' | 'lazy', Rolldown.OutputChunk[]>> {
  const { output } = (await build({
    configFile: false,
    logLevel: 'error',
    plugins: [
      {
        name: 'executor-app',
        resolveId: (id) => (id === APP_ENTRY ? id : undefined),
        load: (id) =>
          id === APP_ENTRY
            ? `import { connect } from ${JSON.stringify(libraryPath)}; globalThis.connect = connect`
            : undefined,
      },
    ],
    build: { write: false, rolldownOptions: { input: APP_ENTRY } },
  })) as Rolldown.RolldownOutput
  const chunks = output.filter((file) => file.type === 'chunk')
  const loadedChunks = new Set(chunks.filter((chunk) => chunk.isEntry))
  for (const { imports } of loadedChunks) {
    for (const chunk of chunks) if (imports.includes(chunk.fileName)) loadedChunks.add(chunk)
  }
  return { initial: [...loadedChunks], lazy: chunks.filter((chunk) => !loadedChunks.has(chunk)) }
}

export function sizeReport(entry: string): Plugin {
  return {
    name: 'size-report',
    async writeBundle({ dir = '' }) {
      const { initial } = await buildExecutorApp(resolve(dir, entry))
      const bytes = initial.reduce((sum, { code }) => sum + gzipSync(code).length, 0)
      console.log(`An executor's Vite build loads ${(bytes / 1000).toFixed(1)} kB gzipped on HTTPS.`)
    },
  }
}
