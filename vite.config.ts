import { dts } from 'rolldown-plugin-dts'
import { defineConfig, type UserConfig } from 'vite'
import manifest from './package.json' with { type: 'json' }
import { browserLibrary } from './packages/browser/vite-plugin.ts'
import { simplePeerForBrowsers } from './packages/transport/vite-plugin.ts'
import { sizeReport } from './scripts/size-report.ts'

/** The oldest supported browsers. */
const target = ['chrome140', 'edge140', 'firefox133', 'safari18.2']

/** The license notices of the bundled packages. */
const license = { fileName: 'LICENSES.md' }

/** Plain ES modules with every dependency bundled, so that a page needs neither bundler nor polyfill. */
const browser: UserConfig = {
  plugins: [browserLibrary(), sizeReport('tabcast.js')],
  build: {
    outDir: 'dist/browser',
    target,
    lib: {
      formats: ['es'],
      entry: {
        tabcast: 'packages/browser/src/index.ts',
        sw: 'packages/service-worker/src/index.ts',
        visualizer: 'packages/visualizer/src/index.ts',
        worker: 'packages/worker/src/index.ts',
      },
    },
    sourcemap: true,
    license,
    rolldownOptions: { output: { minify: true } },
  },
}

/** One classic script with no globals, so that it can be registered, or loaded into an app's own worker. */
const sw: UserConfig = {
  build: {
    outDir: 'dist/browser',
    target,
    emptyOutDir: false,
    lib: {
      formats: ['iife'],
      name: 'tabcast',
      entry: 'packages/service-worker/worker/main.ts',
      fileName: () => 'tabcast-sw.js',
    },
  },
}

const external = Object.keys({ ...manifest.dependencies, ...manifest.optionalDependencies })

/** Libraries stay external, so that `npm audit` sees them. Only simple-peer is bundled, to replace its imports. */
const node: UserConfig = {
  plugins: [simplePeerForBrowsers()],
  resolve: { tsconfigPaths: true },
  ssr: { noExternal: true, external },
  build: {
    outDir: 'dist/node',
    ssr: true,
    target: 'node26',
    license,
    rolldownOptions: {
      input: {
        cli: 'apps/cli/src/main.ts',
        node: 'packages/node/src/index.ts',
        tracker: 'packages/tracker/src/index.ts',
        visualizer: 'packages/visualizer/src/on-server.ts',
        worker: 'packages/worker/src/index.ts',
      },
    },
  },
}

/** Bundled declarations, since `#protocol` and the other subpath imports resolve to unpublished sources. */
const types: UserConfig = {
  plugins: [dts({ dtsOnly: true, compilerOptions: { stripInternal: true } })],
  oxc: false,
  resolve: { tsconfigPaths: true },
  ssr: { noExternal: true, external },
  build: {
    outDir: 'dist/types',
    ssr: true,
    rolldownOptions: {
      input: {
        tabcast: 'packages/browser/src/index.ts',
        node: 'packages/node/src/index.ts',
        tracker: 'packages/tracker/src/index.ts',
        visualizer: 'packages/visualizer/src/index.ts',
        worker: 'packages/worker/src/index.ts',
        sw: 'packages/service-worker/src/index.ts',
        'tabcast-sw': 'packages/service-worker/src/worker-declarations.ts',
      },
      output: { chunkFileNames: '[name]-[hash].js' },
    },
  },
}

export default defineConfig(({ mode }) => ({ node, sw, types })[mode] ?? browser)
