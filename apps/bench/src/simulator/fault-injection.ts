import { Bitfield } from '#protocol'
import type { SwarmCommand } from '#scheduler'
import type { FaultMode } from './simulation-options.ts'

/** Returns the commands that a tab with `fault` runs instead of `command`. Corruption shows only at the receiver. */
export function injectFault(
  fault: FaultMode | undefined,
  command: SwarmCommand,
  pieceCount: number,
): SwarmCommand[] {
  if (fault === undefined || fault === 'corrupt-pieces') return [command]
  if (command.type === 'upload') return fault === 'request-flood' ? [command] : []
  if (command.type !== 'send') return [command]
  const { message } = command
  if (fault === 'request-flood' && message.type === 'request') {
    return [command, { ...command, message: { type: 'request', pieces: [...Array(pieceCount).keys()] } }]
  }
  if (fault === 'omits-have' && message.type === 'have') return []
  if (fault === 'false-bitfield' && message.type === 'dont-have') return []
  if (message.type !== 'handshake' || fault === 'omits-uploads' || fault === 'request-flood') return [command]
  const bitfield = fault === 'false-bitfield' ? Bitfield.full(pieceCount).bytes : new Uint8Array()
  return [{ ...command, message: { ...message, bitfield } }]
}
