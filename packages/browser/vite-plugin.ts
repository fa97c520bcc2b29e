import { normalizePath, type Plugin, type Rolldown } from 'vite'
import { simplePeerForBrowsers } from '../transport/vite-plugin.ts'

const CONNECT_MODULE = normalizePath(`${import.meta.dirname}/src/connect.ts`)

/** The Vite plugins that every build of the browser library's source requires. */
export function browserLibrary(): Plugin[] {
  const config = () => ({
    // Otherwise `tabcast` resolves to the package's export, which is the previous build.
    resolve: { tsconfigPaths: true },
  })
  return [
    simplePeerForBrowsers(),
    libraryChunks(),
    webSocketOnlyEngine(),
    { name: 'browser-library', config },
  ]
}

/**
 * For the library build: one chunk with all that `connect` needs, and one with the JavaScript cryptography. An app's
 * bundler leaves the second out of its entry, unless the app calls `createRoom` or `executorKeyOf`.
 */
function libraryChunks(): Plugin {
  let coreModules: Set<string> | undefined
  const groups: Rolldown.CodeSplittingGroup[] = [
    {
      name: 'portable-crypto',
      test: /crypto[\\/]portable\.ts|portable-sha256\.ts|@noble[\\/](curves|hashes)/,
    },
    {
      debugName: 'core',
      name(moduleId, context) {
        coreModules ??= collectStaticImports(CONNECT_MODULE, context)
        return coreModules.has(moduleId) ? 'core' : undefined
      },
      // Excludes what an index file re-exports but only a dynamic import uses.
      tags: ['$initial'],
    },
  ]
  return {
    name: 'library-chunks',
    apply: ({ build }) => Boolean(build?.lib),
    config: () => ({
      build: {
        rolldownOptions: {
          preserveEntrySignatures: 'allow-extension',
          output: { codeSplitting: { includeDependenciesRecursively: false, groups } },
        },
      },
    }),
  }
}

/** For the library build: drops the transports of engine.io other than WebSocket, the only one that a tab uses. */
function webSocketOnlyEngine(): Plugin {
  return {
    name: 'websocket-only-engine',
    enforce: 'pre',
    apply: ({ build }) => Boolean(build?.lib),
    load: {
      filter: { id: /engine\.io-client[\\/].*[\\/]transports[\\/](polling-xhr|webtransport)\.js$/ },
      handler: () => 'export let XHR, WT',
    },
  }
}

function collectStaticImports(rootId: string, context: Rolldown.ChunkingContext): Set<string> {
  const moduleIds = new Set([rootId])
  for (const id of moduleIds)
    for (const importedId of context.getModuleInfo(id)?.importedIds ?? []) moduleIds.add(importedId)
  return moduleIds
}
