import { findProgram, runCommand } from './commands.ts'

/** The Debian package that provides each program. */
const PACKAGES = {
  chromium: 'chromium',
  'firefox-esr': 'firefox-esr',
  ip: 'iproute2',
  tc: 'iproute2',
  nft: 'nftables',
  nginx: 'nginx',
  openssl: 'openssl',
  'redis-server': 'redis-server',
  rsync: 'rsync',
  nsenter: 'util-linux',
  turnserver: 'coturn',
  unshare: 'util-linux',
  WebKitWebDriver: 'webkit2gtk-driver',
  wirefilter: 'vde-wirefilter',
  xauth: 'xauth',
  'xvfb-run': 'xvfb',
}

export type Program = keyof typeof PACKAGES

/** The programs that the system tests and benchmarks run, other than Chromium. */
export const PROGRAMS = (Object.keys(PACKAGES) as Program[]).filter((program) => program !== 'chromium')

export const canInstallPackages = () => process.getuid?.() === 0 && findProgram('apt-get') !== undefined

/** Installs the missing `programs` when run as root on Debian. Elsewhere it throws an error that lists them. */
export async function ensurePrograms(...programs: Program[]): Promise<void> {
  const missing = programs.filter((program) => !findProgram(program))
  if (missing.length === 0) return
  const packages = [...new Set(missing.map((program) => PACKAGES[program]))]
  if (canInstallPackages()) {
    const env = { ...process.env, DEBIAN_FRONTEND: 'noninteractive' }
    await runCommand('apt-get', ['update', '-qq'], env)
    if ((await runCommand('apt-get', ['install', '-qqy', '--no-install-recommends', ...packages], env)) === 0)
      return
  }
  throw new Error(`Missing ${missing.join(', ')}. On Debian: sudo apt-get install ${packages.join(' ')}`)
}
