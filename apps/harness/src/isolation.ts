import { spawnSync } from 'node:child_process'
import { networkInterfaces } from 'node:os'
import { runCommand } from './commands.ts'

export const BRIDGE = 'hub'
/** The address of servers that run in the isolated namespace itself, rather than on a `Host`. */
export const BRIDGE_ADDRESS = '10.77.0.1'

const ISOLATED_VARIABLE = 'TABCAST_ISOLATED'

// WebRTC gathers no candidates without a default route, and a bridge is down until it has a port with a carrier.
const SETUP_SCRIPT = `set -e
ip link set lo up
ip link add name ${BRIDGE} type bridge
ip address add ${BRIDGE_ADDRESS}/24 dev ${BRIDGE}
ip link add name carrier type veth peer name carrier2
ip link set dev carrier master ${BRIDGE} up
ip link set dev carrier2 up
ip link set dev ${BRIDGE} up
ip route add default dev ${BRIDGE}
exec "$@"`

/** Whether this process is in a network namespace with the bridge and no external route. */
export function isIsolated(): boolean {
  if (process.env[ISOLATED_VARIABLE]) return true
  const addresses = Object.values(networkInterfaces())
    .flatMap((entries) => entries ?? [])
    .filter(({ internal, family }) => !internal && family === 'IPv4')
  return addresses.length > 0 && addresses.every(({ address }) => address === BRIDGE_ADDRESS)
}

/** Returns the `unshare` arguments that create the namespace on this system, or `undefined` if none do. */
function findUnshareArguments(): string[] | undefined {
  const candidates = process.getuid?.() === 0 ? ['-n', '-rn'] : ['-rn']
  return candidates
    .map((flags) => [flags, 'sh', '-c', SETUP_SCRIPT, 'isolated'])
    .find((args) => spawnSync('unshare', [...args, 'true']).status === 0)
}

/** Whether `runIsolated` will isolate, and so whether its command can create hosts. */
export const canIsolate = (): boolean => isIsolated() || findUnshareArguments() !== undefined

/**
 * Runs a command in a new network namespace with loopback, a bridge and no external route, and returns its exit
 * code. If this process is already isolated, or the system has no such namespaces, it runs the command directly.
 */
export function runIsolated(command: string, args: readonly string[] = []): Promise<number> {
  const unshare = isIsolated() ? undefined : findUnshareArguments()
  if (!unshare) return runCommand(command, args)
  return runCommand('unshare', [...unshare, command, ...args], { ...process.env, [ISOLATED_VARIABLE]: '1' })
}
