import { defineConfig } from '@playwright/test'
import { CHROMIUM_ARGS, findChromium } from '#harness'

export default defineConfig({
  projects: [
    { name: 'tabs', testDir: 'apps/e2e/test', grepInvert: /@crowd/ },
    // These count the copies that a source sends, which rises if another test takes the readers' processor time.
    { name: 'crowds', testDir: 'apps/e2e/test', grep: /@crowd/, workers: 1 },
    { name: 'slow', testDir: 'apps/e2e/slow' },
    // These need root or system packages, and share one set of addresses.
    { name: 'system', testDir: 'apps/e2e/system', workers: 1 },
  ],
  // Each test runs several tabs, so two at a time fill a small machine.
  workers: 2,
  timeout: 90_000,
  expect: { timeout: 20_000 },
  forbidOnly: Boolean(process.env.CI),
  reporter: 'list',
  use: { launchOptions: { executablePath: findChromium(), args: CHROMIUM_ARGS } },
})
