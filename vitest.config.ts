import { availableParallelism } from 'node:os'
import { defineConfig } from 'vitest/config'

export default defineConfig({
  resolve: { tsconfigPaths: true },
  test: {
    include: ['{packages,apps}/*/test/**/*.test.ts'],
    testTimeout: 30_000,
    // Many tests wait on real servers, so the default of one worker on two cores would leave them idle.
    maxWorkers: Math.max(2, availableParallelism()),
  },
})
