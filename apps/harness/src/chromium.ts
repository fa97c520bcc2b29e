import { existsSync, readFileSync } from 'node:fs'
import { chromium } from '@playwright/test'
import { findProgram, isExecutable, runCommand } from './commands.ts'
import { canInstallPackages, ensurePrograms } from './system-packages.ts'

const DISABLED_FEATURES = [
  // These render the omnibox pop-ups even when headless, which costs a second of processor time.
  'WebUIOmniboxAimPopup',
  'WebUIOmniboxFullPopup',
  'WebUIOmniboxPopup',
  // Chromium uses only the last --disable-features flag, so this one repeats the relevant part of Playwright's.
  'AimEnabled',
  'AvoidCorsURLLoaderRestartOnRedirect',
  'AvoidUnnecessaryBeforeUnloadCheckSync',
  'DestroyProfileOnBrowserClose',
  'HttpsFirstBalancedModeAutoEnable',
  'HttpsUpgrades',
  'LensOverlay',
  'MediaRouter',
  'NetworkTimeServiceQuerying',
  'OptimizationHints',
  'PaintHolding',
  'PreconnectToSearch',
  'ThirdPartyStoragePartitioning',
]

/** Disables Chromium's background network requests and background work. */
export const CHROMIUM_ARGS = [
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-domain-reliability',
  `--disable-features=${DISABLED_FEATURES.join(',')}`,
  '--disable-gpu',
  '--disable-sync',
  '--no-default-browser-check',
  '--no-first-run',
  '--no-pings',
]

function findInstalledChromium(): string | undefined {
  return (
    process.env.CHROMIUM_PATH ||
    findProgram('chromium', 'chromium-browser', 'google-chrome') ||
    [chromium.executablePath()].find(isExecutable)
  )
}

/** The browser to test with: `CHROMIUM_PATH`, else the one on `PATH`, else Playwright's own. */
export function findChromium(): string {
  const path = findInstalledChromium()
  if (!path) throw new Error('No Chromium found. Set CHROMIUM_PATH, or run: npx playwright install chromium')
  return path
}

// Excludes derivatives: Ubuntu's chromium package only installs a snap.
const isDebian = () =>
  existsSync('/etc/os-release') && /^ID=debian$/m.test(readFileSync('/etc/os-release', 'utf8'))

/** Like `findChromium`, but installs one if there is none. Needs the network, so it must precede `runIsolated`. */
export async function ensureChromium(): Promise<string> {
  if (!findInstalledChromium()) {
    if (canInstallPackages() && isDebian()) await ensurePrograms('chromium')
    else await runCommand('playwright', ['install', 'chromium'])
  }
  return findChromium()
}
